"""From the outputs of a target to a verdict and its cause."""
