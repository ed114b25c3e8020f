"""The built-in cases, and under `known/` the deviations that each framework is known to have."""
