"""Number formats, grids, and the operands and geometry of kernels."""
