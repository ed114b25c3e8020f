"""From real values to codes and back: dividing, rounding and saturating, in every number format."""
