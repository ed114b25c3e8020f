"""Checking the arguments that the kernels without weights share."""

from typing import get_args

import numpy as np

from qconform.reference.core.arguments import as_tensor, require, require_axes, require_choice
from qconform.reference.core.arrays import Array
from qconform.reference.core.registry import Arguments
from qconform.reference.tensors.grid import ActivationType, complete_limits


def check_type(arguments: Arguments) -> None:
    require_choice("dtype", arguments["dtype"], get_args(ActivationType))


def images_of(arguments: Arguments) -> Array:
    x = as_tensor("x", arguments["x"], arguments["dtype"])
    require_axes("x", x, 4, "[batch, channels, height, width]")
    return x


def complete_types(arguments: Arguments) -> None:
    """Default `y_dtype` to `dtype`, and `qmin` and `qmax` to its limits."""
    require_choice("dtype", arguments["dtype"], get_args(ActivationType))
    arguments["y_dtype"] = arguments["y_dtype"] or arguments["dtype"]
    require_choice("y_dtype", arguments["y_dtype"], get_args(ActivationType))
    limits = np.iinfo(arguments["y_dtype"])
    output = {"dtype": arguments["y_dtype"], "qmin": arguments["qmin"], "qmax": arguments["qmax"]}
    complete_limits(output, limits.min, limits.max)
    arguments.update(qmin=output["qmin"], qmax=output["qmax"])


def as_attribute(field: str, value: float) -> float:
    """A real number as model files store it: in float32."""
    number = as_tensor(field, value, "float32")
    require(number.ndim == 0 and np.isfinite(number), field, f"is {value}; give one finite float32")
    return float(number)
