"""How an adapter describes a user's model."""
