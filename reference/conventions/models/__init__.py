"""What preparing, training and converting do to a whole model."""
