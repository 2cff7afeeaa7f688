"""What a user chose before, and what others chose after it, as evidence for the next choice."""
