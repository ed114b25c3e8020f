"""Errors, files, names and defaults."""
