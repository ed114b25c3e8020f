"""What an op means by the ONNX standard: every value that careful float arithmetic can give it."""
