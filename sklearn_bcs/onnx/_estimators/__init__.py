"""The graphs of this package's four estimators."""
