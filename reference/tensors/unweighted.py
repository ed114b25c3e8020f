"""Checking the arguments that the kernels without weights share."""

from typing import get_args

from qconform.reference.core.arguments import as_tensor, require, require_choice
from qconform.reference.core.arrays import Array
from qconform.reference.core.registry import Arguments
from qconform.reference.tensors.grid import ActivationType


def check_type(arguments: Arguments) -> None:
    require_choice("dtype", arguments["dtype"], get_args(ActivationType))


def images_of(arguments: Arguments) -> Array:
    x = as_tensor("x", arguments["x"], arguments["dtype"])
    shape = f"has shape {list(x.shape)}"
    require(x.ndim == 4 and x.size, "x", f"{shape}; give [batch, channels, height, width], none of them 0")
    return x
