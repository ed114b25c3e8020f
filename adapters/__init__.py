"""One package a framework, and the worker that serves it. Needs only NumPy and the framework."""
