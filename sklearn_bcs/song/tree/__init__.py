"""Self-generating neural trees: their growth, pruning and vote."""
