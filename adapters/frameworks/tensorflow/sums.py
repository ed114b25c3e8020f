from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs
from qconform.adapters.arguments.kernels import Kernel
from qconform.adapters.frameworks.tensorflow.kernels import convolution, matmul


def integer_matmul(call: Call, **arguments: Any) -> Outputs:
    return matmul(call, Kernel.of_sums(arguments))


def integer_conv2d(call: Call, **arguments: Any) -> Outputs:
    return convolution(call, Kernel.of_sums(arguments))
