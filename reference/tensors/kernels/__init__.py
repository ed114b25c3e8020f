"""The operands and the geometry of kernels."""
