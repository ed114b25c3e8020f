"""The number types inside a block format: how a value rounds to one, and which bits stand for it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qconform.reference.core.arrays import Array, f32
from qconform.reference.tensors.formats import CODE_FORMATS, REAL_FORMATS, Format, numpy_type


@dataclass(frozen=True)
class Integers:
    """Whole multiples of `unit`, from `lowest` of them up. `bias` is added before one is stored.

    >>> Integers(4, -8, bias=8).patterns(f32([-8, 7])).tolist(), Integers(8, -128).patterns(f32([-1])).tolist()
    ([0, 15], [255])
    """

    bits: int
    lowest: int = 0
    bias: int = 0
    unit: float = 1.0

    @property
    def storage(self) -> str:
        return "float32" if self.unit != 1 else "int8" if self.lowest else "uint8"

    @property
    def limits(self) -> tuple[float, float]:
        return self.lowest * self.unit, (self.lowest + 2**self.bits - 1) * self.unit

    def spacing(self, values: Array) -> Array:
        return f32(self.unit)

    def patterns(self, values: Array) -> Array:
        counts = values if self.unit == 1 else values / f32(self.unit)
        stored = counts.astype(np.int8 if self.lowest else np.uint8).view(np.uint8) + np.uint8(self.bias)
        return np.asarray(stored & np.uint8(2**self.bits - 1) if self._sign_bits else stored)

    def values(self, patterns: Array) -> Array:
        counts = (patterns - np.uint8(self.bias)).view(np.int8 if self.lowest else np.uint8)
        if self._sign_bits:
            counts = counts << self._sign_bits >> self._sign_bits
        return np.asarray(counts if self.unit == 1 else counts * f32(self.unit))

    @property
    def _sign_bits(self) -> int:
        """The bits of a byte that only repeat the sign, where negative numbers are stored in two's complement."""
        return 8 - self.bits if self.lowest + self.bias < 0 else 0


@dataclass(frozen=True)
class Codebook:
    """A type that is a list of values, in the order of their bits. A tie goes to the lower value.

    >>> NF4.nearest(f32([-2, 0.03, 0.04])).round(2).tolist() == f32([-1, 0, 0.08]).tolist()
    True
    """

    listed: tuple[float, ...]
    storage = "float32"

    @property
    def bits(self) -> int:
        return (len(self.listed) - 1).bit_length()

    @cached_property
    def levels(self) -> Array:
        """The finite values, rising."""
        return np.unique(f32(self.listed)[np.isfinite(self.listed)])

    @cached_property
    def midpoints(self) -> Array:
        return f32((self.levels[:-1] + self.levels[1:]) / f32(2))

    @property
    def limits(self) -> tuple[float, float]:
        return float(self.levels[0]), float(self.levels[-1])

    def nearest(self, values: Array) -> Array:
        return np.asarray(self.levels[np.searchsorted(self.midpoints, values)])

    def spacing(self, values: Array) -> Array:
        """The distance from each value to the further of its neighbours."""
        gaps = np.pad(np.diff(self.levels), 1)
        return f32(np.maximum(gaps[:-1], gaps[1:])[np.searchsorted(self.midpoints, values)])

    def patterns(self, values: Array) -> Array:
        first = np.array([np.argmax(f32(self.listed) == level) for level in self.levels], np.uint8)
        return np.asarray(np.take(first, np.searchsorted(self.midpoints, values)))

    def values(self, patterns: Array) -> Array:
        return np.asarray(f32(self.listed)[patterns])


@dataclass(frozen=True)
class Floats:
    """A float type that saturates. A tie goes to the even value.

    >>> E2M1.nearest(f32([0.25, 2.5, 3.5, 100])).tolist(), E2M1.patterns(f32([0.5, -6])).tolist()
    ([0.0, 2.0, 4.0, 6.0], [1, 15])
    """

    format: Format
    storage = "float32"

    @property
    def bits(self) -> int:
        return self.format.bits

    @property
    def limits(self) -> tuple[float, float]:
        return self.format.limits

    @cached_property
    def codebook(self) -> Codebook:
        return Codebook(tuple(self._table.tolist()))

    @cached_property
    def _table(self) -> Array:
        return f32(np.arange(2**self.bits).astype(self._unsigned).view(numpy_type(self.format.name)))

    @property
    def _unsigned(self) -> str:
        return f"uint{max(self.bits, 8)}"

    def nearest(self, values: Array) -> Array:
        return self.values(self.patterns(np.clip(values, *self.limits)))

    def spacing(self, values: Array) -> Array:
        return self.format.spacing(values)

    def patterns(self, values: Array) -> Array:
        return f32(values).astype(numpy_type(self.format.name)).view(self._unsigned)

    def values(self, patterns: Array) -> Array:
        return np.asarray(self._table[patterns])


Element = Integers | Codebook | Floats

E2M1 = Floats(Format("float4_e2m1fn", 4, exponent_bits=2))
E2M3 = Floats(Format("float6_e2m3fn", 6, exponent_bits=2))
E3M2 = Floats(Format("float6_e3m2fn", 6, exponent_bits=3))
E4M3 = Floats(CODE_FORMATS["float8_e4m3fn"])
E5M2 = Floats(CODE_FORMATS["float8_e5m2"])
#: The powers of two from 2^-127 to 2^127.
E8M0 = Floats(Format("float8_e8m0fnu", 8, signed=False, exponent_bits=8, special_values=("nan",)))
FLOAT16 = Floats(REAL_FORMATS["float16"])

#: NormalFloat: quantiles of the normal distribution, from appendix E of QLoRA (Dettmers et al. 2023).
NF4 = Codebook(
    (
        *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635),
        *(-0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725),
        *(0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
    )
)
#: What bitsandbytes calls FP4. It is not E2M1.
FP4 = Codebook(tuple(sign * value / 12 for sign in (1, -1) for value in (0, 0.0625, 8, 12, 4, 6, 2, 3)))


def signed(bits: int) -> Integers:
    """Stored as the unsigned number that is half the range higher."""
    return Integers(bits, -(2 ** (bits - 1)), bias=2 ** (bits - 1))
