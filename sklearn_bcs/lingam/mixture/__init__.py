"""The search for latent classes."""
