"""Kernels without weights: elementwise arithmetic, pooling and resizing."""
