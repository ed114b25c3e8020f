"""Quantizers and observers, one at a time."""
