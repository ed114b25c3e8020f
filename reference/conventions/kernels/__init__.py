"""What all kernels on codes share: the ways from a sum, a float or another grid to the output's codes."""
