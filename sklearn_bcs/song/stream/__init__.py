"""Learning from later batches."""
