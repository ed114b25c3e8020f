"""Whole models: their description, and how quantization-aware training and integer inference run them."""
