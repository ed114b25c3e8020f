"""Generators for the operands of `weight_only_matmul`. All but the first take their shape from `w`."""

from typing import Literal

import numpy as np

from qconform.reference.core.arguments import as_tensor, require, require_choice
from qconform.reference.core.arrays import Array, f64
from qconform.reference.tensors.blockwise.coded_weights import WEIGHT_FORMATS, code_values
from qconform.reference.tensors.blockwise.elements import Element, Floats
from qconform.spec.generators import Source, check_shape, generator

#: How the codes of a block are shifted: not at all, by a whole or a fractional zero point, or by an offset, which is
#: the value either of the code 0 or of the middle code.
Shift = Literal["none", "zero-point", "fraction", "offset", "middle-offset"]

#: No kernel quantizes fewer activations than these on one scale.
_SMALLEST_BLOCK = 16


@generator
def weight_codes(source: Source, shape: list[int], largest: float = np.inf) -> Array:
    """Any values of the case's `w_dtype`, up to the size `largest`."""
    values = code_values(_code(source))
    values = values[np.abs(values) <= largest]
    require(values.size, "largest", "leaves no code; give 0 or more")
    return np.asarray(values[source.integers(shape, 0, len(values) - 1)])


@generator
def block_scales(source: Source, low: int, high: int, digits: int | None = None, signed: bool = False) -> Array:
    """A scale for each block of `w`, from 2^low to below 2^(high + 1), with so many binary `digits`.

    By default they have the digits of MX and NVFP4 for those formats, and otherwise of float16."""
    shape, size = _blocks(source), source.arguments.get("block_size")
    if digits is None:
        digits = {32: 1, 16: 4}.get(size or 0, 11) if isinstance(_code(source), Floats) else 11
    require(1 <= digits <= 24, "digits", "is more or less than a float32 has; give 1 to 24")
    require(-149 <= low <= high <= 127, "low", "and high are no range of exponents; give -149 <= low <= high <= 127")
    significands = source.integers(shape, 2 ** (digits - 1), 2**digits - 1)
    signs = 1 - 2 * source.integers(shape, 0, int(signed))
    return np.asarray(signs * np.ldexp(f64(significands), source.integers(shape, low, high) + 1 - digits))


@generator
def block_zero_points(source: Source, shift: Shift) -> Array | None:
    """A zero point for each block of `w`, if that `shift` has one: any code, or any quarter between two."""
    if shift in ("none", "middle-offset"):
        return None
    parts = 4 if shift == "fraction" else 1
    lowest, highest = (0, 0) if shift == "offset" else map(int, _code(source).limits)
    return source.integers(_blocks(source), lowest * parts, highest * parts) / parts


@generator
def block_offsets(source: Source, shift: Shift) -> Array | None:
    """An offset for each block of `w`, if that `shift` has one: whole steps of its scale, rounded to 8 digits."""
    if shift not in ("offset", "middle-offset"):
        return None
    count = 2 ** _code(source).bits
    steps = source.integers(_blocks(source), 0, count - 1) - (count // 2 if shift == "middle-offset" else 0)
    fraction, exponent = np.frexp(-steps * f64(source.arguments.get("scale", 1)))
    return np.asarray(np.ldexp(np.rint(fraction * 256), exponent - 8))


@generator
def shuffled_blocks(source: Source) -> Array:
    """The block of each column of `w`, in a random order, as GPTQ's `g_idx` has it."""
    k = _matrix(source)[1]
    return np.asarray(np.argsort(source.unit([k]), kind="stable") // (source.arguments.get("block_size") or k))


@generator
def whole_activations(source: Source, rows: list[int], halves: bool = False) -> Array:
    """Small whole numbers, or with `halves` the ties between them. The shape is `rows` and then the columns of `w`.

    Each 16 hold one 127, so that the scale is 1 in a kernel that rounds them to int8. A result in float16 or bfloat16
    has too few digits for that, and gets whole numbers from -1 to 1 alone."""
    shape = [*rows, _matrix(source)[1]]
    if source.arguments.get("float_dtype", "float32") != "float32" and not halves:
        return source.integers(shape, -1, 1)
    columns = np.arange(shape[-1])
    starts, lengths = columns[::_SMALLEST_BLOCK], np.bincount(columns // _SMALLEST_BLOCK)
    peaks = starts + source.integers([*rows, len(starts)], 0, lengths - 1)
    values = source.integers(shape, -3, 3) + 0.5 * halves
    np.put_along_axis(values, peaks, 127 - 254 * source.integers(list(peaks.shape), 0, 1), axis=-1)
    return np.asarray(values)


@generator
def single_activations(source: Source, value: float = 1.0) -> Array:
    """One row for each column of `w`, with `value` there and zeros elsewhere: the result lists every weight."""
    k = _matrix(source)[1]
    check_shape([k, k])
    return value * np.eye(k)


@generator
def outlying_activations(source: Source, rows: list[int], outlier: float) -> Array:
    """Floats from -1 to 1, but for the second column, which is `outlier` times as large."""
    values = 2 * source.unit([*rows, _matrix(source)[1]]) - 1
    values[..., 1:2] *= outlier
    return np.asarray(values)


def _code(source: Source) -> Element:
    name = source.arguments.get("w_dtype", "uint4")
    require_choice("w_dtype", name, list(WEIGHT_FORMATS))
    return WEIGHT_FORMATS[name]


def _matrix(source: Source) -> tuple[int, ...]:
    shape = as_tensor("w", source.arguments.get("w", ()), "float32").shape
    require(len(shape) == 2 and min(shape), "generator", "needs a matrix `w` before it; give w as [out, k]")
    return shape


def _blocks(source: Source) -> list[int]:
    out, k = _matrix(source)
    return [out, -(-k // max(source.arguments.get("block_size") or k, 1))]
