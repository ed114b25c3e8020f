"""Kernels with weights: linear layers, convolutions and matrix products."""
