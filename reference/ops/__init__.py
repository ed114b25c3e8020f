"""The definition of each op, one module a topic."""
