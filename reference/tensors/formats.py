"""Number formats, as records: the types of codes and of real values, and how those that NumPy lacks travel."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from qconform.reference.core.arguments import InvalidArgument, as_tensor, require, require_choice
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.registry import Arguments
from qconform.reference.numerics.floats import Precision
from qconform.reference.tensors.grid import as_scale, complete_limits


@dataclass(frozen=True)
class Format:
    """An integer type or, with `exponent_bits`, a float type that NumPy or ml_dtypes knows by this name.

    >>> CODE_FORMATS["int4"].limits, CODE_FORMATS["float8_e4m3fn"].limits
    ((-8, 7), (-448.0, 448.0))
    """

    name: str
    bits: int
    signed: bool = True
    exponent_bits: int = 0
    special_values: tuple[Literal["nan", "inf"], ...] = ()

    @property
    def is_float(self) -> bool:
        return self.exponent_bits > 0

    @property
    def mantissa_bits(self) -> int:
        return self.bits - self.signed - self.exponent_bits

    @property
    def storage(self) -> str:
        """The NumPy type in which values travel, one an element. A float travels as the float32 of the same value."""
        return "float32" if self.is_float else f"{'int' if self.signed else 'uint'}{8 if self.bits <= 8 else 16}"

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest finite value."""
        if self.is_float:
            return float(self._finfo.min), float(self._finfo.max)
        return -(2**self.mantissa_bits) * self.signed, 2**self.mantissa_bits - 1

    @cached_property
    def precision(self) -> Precision:
        return Precision(2.0 ** -(self.mantissa_bits + 1), float(self._finfo.smallest_normal))

    @property
    def _finfo(self) -> Any:
        return (np if self.name in _NUMPY_FLOATS else _ml_dtypes()).finfo(numpy_type(self.name))

    def nearest(self, values: Array) -> Array:
        """Round float32 values to this float type, ties to even. Overflow gives infinity, or else NaN, if it has one.

        >>> CODE_FORMATS["float8_e4m3fn"].nearest(f32([17, 19, 464, 465])).tolist()
        [16.0, 20.0, 448.0, nan]
        """
        with np.errstate(all="ignore"):
            return f32(f32(values).astype(numpy_type(self.name), copy=False))

    def holds(self, values: Array) -> bool:
        """Whether all are values of this float type."""
        return bool(np.all((self.nearest(values) == values) | (np.isnan(values) & ("nan" in self.special_values))))

    def spacing(self, values: Array) -> Array:
        """The distance from each value to the next one nearer zero; at zero, to its neighbour."""
        if not self.is_float:
            return f32(1)
        inward = np.maximum(np.nextafter(np.abs(f32(values)), f32(0)), f32(self.precision.smallest_normal))
        return f32(np.ldexp(f32(1), np.frexp(inward)[1] - 1 - self.mantissa_bits))


def _by_name(*formats: Format) -> dict[str, Format]:
    return {item.name: item for item in formats}


CODE_FORMATS = _by_name(
    Format("int8", 8),
    Format("uint8", 8, signed=False),
    Format("int4", 4),
    Format("uint4", 4, signed=False),
    Format("int16", 16),
    Format("uint16", 16, signed=False),
    Format("float8_e4m3fn", 8, exponent_bits=4, special_values=("nan",)),
    Format("float8_e4m3fnuz", 8, exponent_bits=4, special_values=("nan",)),
    Format("float8_e5m2", 8, exponent_bits=5, special_values=("nan", "inf")),
    Format("float8_e5m2fnuz", 8, exponent_bits=5, special_values=("nan",)),
)
REAL_FORMATS = _by_name(
    Format("float32", 32, exponent_bits=8, special_values=("nan", "inf")),
    Format("float16", 16, exponent_bits=5, special_values=("nan", "inf")),
    Format("bfloat16", 16, exponent_bits=8, special_values=("nan", "inf")),
)
FLOAT32 = REAL_FORMATS["float32"]
_NUMPY_FLOATS = ("float32", "float16")

# The params of a spec are checked against these annotations.
if TYPE_CHECKING:
    CodeFormatName = str
    RealFormatName = str
else:
    CodeFormatName = Literal[tuple(CODE_FORMATS)]
    RealFormatName = Literal[tuple(REAL_FORMATS)]


def _ml_dtypes() -> Any:
    """Imported on first use, since that can take several times as long as importing NumPy."""
    import ml_dtypes

    return ml_dtypes


def numpy_type(dtype: str) -> Any:
    """What NumPy takes for this float type. It does not know every one by name."""
    return dtype if dtype in _NUMPY_FLOATS else getattr(_ml_dtypes(), dtype)


def has_float_codes(dtype: str) -> bool:
    """Whether this names a format of float codes, each of which fits in a byte."""
    return dtype in CODE_FORMATS and CODE_FORMATS[dtype].is_float


def complete_format(arguments: Arguments) -> None:
    """Default `qmin` and `qmax` to the limits of `dtype`, and round the scale to `float_dtype`."""
    require_choice("dtype", arguments["dtype"], list(CODE_FORMATS))
    require_choice("float_dtype", arguments["float_dtype"], list(REAL_FORMATS))
    code, real = CODE_FORMATS[arguments["dtype"]], REAL_FORMATS[arguments["float_dtype"]]
    lowest, highest = map(int, code.limits)
    complete_limits(arguments, lowest, highest)
    if code.is_float:
        for name, limit in (("qmin", lowest), ("qmax", highest)):
            require(arguments[name] == limit, name, f"cannot narrow {code.name}; leave it out")
        zero_point = as_tensor("zero_point", arguments["zero_point"], "int32")
        require(not zero_point.any(), "zero_point", f"cannot shift {code.name}; give 0")
    if real is not FLOAT32:
        given = as_scale("scale", arguments["scale"])
        scale = real.nearest(given)
        lost = (scale == 0) | np.isinf(scale)
        if lost.any():
            raise InvalidArgument("scale", f"{given[lost][0]!s} is beyond {real.name}; give a scale that it can hold")
        arguments["scale"] = scale.tolist()
