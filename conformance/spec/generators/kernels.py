"""Generators for weighted kernels: operands around their zero points, and biases that bring the sums to ties."""

from typing import Any, Literal, get_args

import numpy as np

from qconform.reference.core.arguments import require, require_choice
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.tensors.formats import CODE_FORMATS
from qconform.reference.tensors.grid import as_scale
from qconform.reference.tensors.kernels.weighted import WeightType
from qconform.spec.generators import Source, check_shape, generator

Operand = Literal["x", "w", "a", "b"]


def _limits(arguments: dict[str, Any], of: str) -> tuple[int, int]:
    is_kernel = "dtype" in arguments and not {"x_zero_point", "a_zero_point", "y_scale"}.isdisjoint(arguments)
    require(is_kernel, "generator", "needs an integer kernel, with its zero points; give them, or choose another")
    dtype = arguments.get(f"{of}_dtype", "int8" if of == "w" else arguments["dtype"])
    require_choice("dtype", dtype, get_args(WeightType))
    low, high = CODE_FORMATS[dtype].limits
    return int(low), int(high)


@generator
def operand(source: Source, shape: list[int], of: Operand, reach: int = 65535) -> Array:
    """Codes of the input `of`, at most `reach` from its zero point."""
    require(reach >= 0, "reach", "is negative; give 0 or more")
    low, high = _limits(source.arguments, of)
    middle = int(np.clip(np.mean(source.arguments.get(f"{of}_zero_point", 0)), low, high))
    return source.integers(shape, max(low, middle - reach), min(high, middle + reach))


@generator
def extremes(source: Source, shape: list[int], of: Operand) -> Array:
    """The two lowest and the two highest codes of the input `of`, at random."""
    low, high = _limits(source.arguments, of)
    return np.asarray(np.array([low, low + 1, high - 1, high])[source.integers(shape, 0, 3)])


@generator
def bias_to_ties(source: Source, shape: list[int], real: bool = False) -> Array:
    """A bias that takes a sum of 0 as near to a tie as it can, so that small sums land on and beside it.

    With `real`, it is a `float_bias`, and every other one is off the tie by a fraction of a step of the sum.
    """
    given = source.arguments
    low, high = _limits(given, "y")
    require({"x_scale", "w_scale"} <= given.keys(), "generator", "needs an op with weights; choose another")
    x_scale, w_scale, y_scale = (f64(as_scale(name, given[name])) for name in ("x_scale", "w_scale", "y_scale"))
    require(w_scale.size == 1 or list(w_scale.shape) == shape, "shape", "is not that of w_scale; make them agree")
    margin = (high - low) // 8
    ties = (source.integers(shape, low + margin, high - margin) + 0.5 - given["y_zero_point"]) * y_scale
    if real:
        return f32(ties + source.unit(shape) * source.integers(shape, 0, 1) * x_scale * w_scale)
    largest = 2.0**52 if given["dtype"] == "int16" else 2.0**31
    return np.asarray(np.clip(np.rint(ties / (x_scale * w_scale)), -largest, largest - 1), np.int64)


@generator
def runs(source: Source, shape: list[int], values: list[float], lengths: list[int]) -> Array:
    """Each of `values` as many times in a row as `lengths` says."""
    require(len(values) == len(lengths), "lengths", "and values differ in number; give a length for each value")
    fits = min(lengths, default=0) >= 0 and sum(lengths) == check_shape(shape)
    require(fits, "lengths", "do not fill the shape; make them add up to its size")
    return np.repeat(f64(values), lengths).reshape(shape)
