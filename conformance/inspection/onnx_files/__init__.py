"""ONNX files. They are read and evaluated here, and a runtime only runs them."""
