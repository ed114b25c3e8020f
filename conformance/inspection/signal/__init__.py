"""Where a quantized model loses the signal of its float model."""
