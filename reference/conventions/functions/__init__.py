"""Kernels that compute a real function of codes: activations, softmax, layer norm and the LSTM."""
