"""The space in which the trees measure distance."""
