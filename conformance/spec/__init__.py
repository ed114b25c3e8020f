"""Spec files: reading them, and making the inputs of their cases."""
