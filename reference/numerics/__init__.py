"""Float, exact and fixed-point arithmetic, and values that carry their error."""
