"""What both methods stand on: rows, variables, look-up terms and the posterior over users."""
