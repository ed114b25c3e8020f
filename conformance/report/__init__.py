"""Showing results. Reads nothing but a results file."""
