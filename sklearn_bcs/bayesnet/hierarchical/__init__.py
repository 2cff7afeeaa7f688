"""The default method: one structure, with each user's parameters near the population's."""
