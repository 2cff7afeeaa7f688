"""What a user's earlier choices say about the next."""
