"""Block formats: quantizing and decoding weights, and multiplying by them."""
