"""The quantizers of block formats."""
