from qconform.adapters.frameworks.onnx_graph import MICROSOFT, OPSET, Graph

__all__ = ["MICROSOFT", "OPSET", "Graph"]
