"""Fitting arithmetic to an engine that the listed conventions do not explain. docs/inference.md has the method."""
