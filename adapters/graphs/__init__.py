"""Cases as small ONNX models, for every runtime that reads them."""
