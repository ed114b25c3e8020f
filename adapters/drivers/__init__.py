"""Loops and checks that are the same for every framework, and that an adapter plugs into."""
