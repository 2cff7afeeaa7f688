"""Questions to a fitted model: how sure, how large, what if."""
