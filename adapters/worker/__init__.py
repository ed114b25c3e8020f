"""The process that serves one framework."""
