"""The types of codes and of real values, and how those that NumPy lacks travel.

4-bit codes travel one to a byte. Float8, float16 and bfloat16 values travel as the float32 of the same value.
"""

from typing import Any, Literal, get_args

import numpy as np

from qconform.reference.core.arguments import InvalidArgument, as_tensor, require, require_choice
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.registry import Arguments
from qconform.reference.tensors.grid import as_scale, complete_limits

Format = Literal[
    "int8",
    "uint8",
    "int4",
    "uint4",
    "int16",
    "uint16",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
]
FloatType = Literal["float32", "float16", "bfloat16"]

_NUMPY_FLOATS = ("float32", "float16")
_FOUR_BITS = {"int4": (-8, 7), "uint4": (0, 15)}


def _ml_dtypes() -> Any:
    """Imported on first use, since that can take several times as long as importing NumPy."""
    import ml_dtypes

    return ml_dtypes


def numpy_type(dtype: str) -> Any:
    """What NumPy takes for this float type. It does not know every one by name."""
    return dtype if dtype in _NUMPY_FLOATS else getattr(_ml_dtypes(), dtype)


def is_float8(dtype: str) -> bool:
    return dtype.startswith("float8")


def storage(dtype: str) -> str:
    """The NumPy type in which codes travel."""
    return "float32" if is_float8(dtype) else {"int4": "int8", "uint4": "uint8"}.get(dtype, dtype)


def limits(dtype: str) -> tuple[int, int]:
    """The lowest and the highest finite code.

    >>> limits("int4"), limits("float8_e4m3fn")
    ((-8, 7), (-448, 448))
    """
    if dtype in _FOUR_BITS:
        return _FOUR_BITS[dtype]
    info = _ml_dtypes().finfo(dtype) if is_float8(dtype) else np.iinfo(dtype)
    return int(info.min), int(info.max)


def round_to(values: Array, dtype: str) -> Array:
    """Round float32 values to a float type, ties to even. Overflow gives infinity, or NaN where the type has none.

    >>> round_to(f32([17, 19, 464, 465]), "float8_e4m3fn").tolist()
    [16.0, 20.0, 448.0, nan]
    """
    with np.errstate(all="ignore"):
        return f32(f32(values).astype(numpy_type(dtype), copy=False))


def spacing(values: Array, dtype: str) -> Array:
    """The distance from each value of a float type to the next one nearer zero; at zero, to its neighbour."""
    info = _ml_dtypes().finfo(dtype)
    inward = np.maximum(np.nextafter(np.abs(f32(values)), f32(0)), f32(info.smallest_normal))
    return f32(np.ldexp(f32(1), np.frexp(inward)[1] - 1 - info.nmant))


def complete_format(arguments: Arguments) -> None:
    """Default `qmin` and `qmax` to the limits of `dtype`, and round the scale to `float_dtype`."""
    dtype, float_dtype = arguments["dtype"], arguments["float_dtype"]
    require_choice("dtype", dtype, get_args(Format))
    require_choice("float_dtype", float_dtype, get_args(FloatType))
    complete_limits(arguments, *limits(dtype))
    if is_float8(dtype):
        for name, limit in zip(("qmin", "qmax"), limits(dtype), strict=True):
            require(arguments[name] == limit, name, f"cannot narrow {dtype}; leave it out")
        zero_point = as_tensor("zero_point", arguments["zero_point"], "int32")
        require(not zero_point.any(), "zero_point", f"cannot shift {dtype}; give 0")
    if float_dtype != "float32":
        given = as_scale("scale", arguments["scale"])
        scale = round_to(given, float_dtype)
        lost = (scale == 0) | np.isinf(scale)
        if lost.any():
            raise InvalidArgument("scale", f"{given[lost][0]!s} is beyond {float_dtype}; give a scale that it can hold")
        arguments["scale"] = scale.tolist()
