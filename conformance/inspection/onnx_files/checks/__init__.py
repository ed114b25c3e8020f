"""A layer of the file as an op of the reference, which can name the arithmetic behind a difference."""

import numpy as np

from qconform.adapters.inspection.records import Check
from qconform.inspection.onnx_files.checks.kernels import KERNELS
from qconform.inspection.onnx_files.checks.operands import Operands
from qconform.inspection.onnx_files.checks.products import PRODUCTS
from qconform.inspection.onnx_files.layers import Layer
from qconform.inspection.onnx_files.walk import Walk

_CHECKS = KERNELS | PRODUCTS


def checks_of(walk: Walk, layer: Layer, tensor: str, api: str) -> list[Check]:
    """Raises `Unsupported` or `NoRule` for a layer that the reference has no op for in this form."""
    with np.errstate(all="ignore"):
        return _CHECKS[layer.core.type](Operands(walk, layer, tensor, api)) if layer.core.type in _CHECKS else []
