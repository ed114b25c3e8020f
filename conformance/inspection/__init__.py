"""Inspecting a user's model: from its file to a result for each layer."""
