from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs, supported_if
from qconform.adapters.frameworks.onnxruntime.kernels import gemm


def qgemm(call: Call, alpha: float, beta: float, **arguments: Any) -> Outputs:
    if arguments["bias"] is not None or arguments["float_bias"] is not None:
        if call.variant == "optimized":
            supported_if(alpha == beta == 1, "the optimizer leaves a Gemm with a bias and a factor in float")
        supported_if(alpha == beta, "QGemm has one factor, for the product and the bias alike")
    return gemm(call, arguments, float(alpha), float(beta))
