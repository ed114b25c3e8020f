"""Training with quantizers: gradients, learned scales and batch norms."""
