"""The search for a graph: a causal order, its pruning and its refinement."""
