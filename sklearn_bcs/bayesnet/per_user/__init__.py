"""The paper's method: a network for each user."""
