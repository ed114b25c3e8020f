"""Whether a quantized tensor is what a quantizer makes of its float weights, and if not, what happened to it."""
