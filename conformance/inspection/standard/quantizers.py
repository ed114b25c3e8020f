"""The ops that make codes, and those that read them."""

from typing import Any

import ml_dtypes
import numpy as np
from onnx import helper

from qconform.inspection.standard.ops import NoRule, Op, rule
from qconform.inspection.standard.products import summed
from qconform.inspection.standard.ranges import ROUNDOFF, Range, centre_of, is_real, limits, roundoff
from qconform.reference.core.arrays import Array, f32, f64

#: On the way to a code: a product of scales, its reciprocal, the product with that, and the sum with the zero point.
_ROUNDINGS = 4
#: By MatMulNBits's `accuracy_level`, the type to which it may round its input. Level 4 is int8.
_LEVELS = {2: np.dtype(np.float16), 3: np.dtype(ml_dtypes.bfloat16)}


def laid_over(op: Op, values: Array, shape: tuple[int, ...]) -> Array:
    """A scale or a zero point, so that it broadcasts over a tensor of this shape."""
    if values.size == 1:
        return values.reshape(())
    axis = op.get("axis", 1) % len(shape)
    if op.get("block_size"):
        return np.asarray(values.take(np.arange(shape[axis]) // op.get("block_size"), axis))
    return values.reshape(-1, *[1] * (len(shape) - axis - 1))


def _type(op: Op, name: str, default: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(op.get(name))) if op.get(name) else default


@rule("QuantizeLinear")
def quantize(op: Op, x: Range, scale: Range, zero_point: Range | None = None) -> Range:
    """Unless `precision` says otherwise, a narrow scale may divide in its own type or in float32."""
    dtype = _type(op, "output_dtype", np.dtype(np.uint8)) if zero_point is None else zero_point.dtype
    factor = laid_over(op, scale.centre, x.centre.shape)
    zero = np.zeros(()) if zero_point is None else f64(laid_over(op, zero_point.centre, x.centre.shape))
    ends, precision = x.ends(), _type(op, "precision", np.dtype(np.float32))
    if precision.itemsize < 4:
        centre, *others = (f64(v.astype(precision) / factor.astype(precision)) for v in (x.centre, *ends))
        quotients = [centre, *(others or [centre] * 2)]
    else:
        centre = f64(x.centre) / f64(factor) if x.dtype == np.float64 else f64(f32(x.centre) / f32(factor))
        quotients = [centre, *([end / f64(factor) for end in ends] or [centre] * 2)]
    low, high = np.minimum(*quotients[1:]), np.maximum(*quotients[1:])
    if precision.itemsize >= 4 and (ends or np.any(np.frexp(f64(factor))[0] != 0.5)):
        noise = (_ROUNDINGS * ROUNDOFF + scale.slack) * (np.minimum(np.abs(centre), 2.0**32) + np.abs(zero))
        low, high = low - noise, high + noise
    if factor.itemsize < 4 and is_real(factor.dtype) and not op.get("precision"):
        low, high = np.minimum(low, f64(low.astype(factor.dtype))), np.maximum(high, f64(high.astype(factor.dtype)))
    codes = [_encoded(op, steps, zero, dtype, nan) for steps, nan in ((centre, 0), (low, -np.inf), (high, np.inf))]
    return Range.exact(codes[0]) if codes[1].tobytes() == codes[2].tobytes() else Range(codes[0], codes[1], codes[2])


def _encoded(op: Op, steps: Array, zero: Array, dtype: np.dtype[Any], nan: float) -> Array:
    """NaN has no defined integer code."""
    if is_real(dtype):
        largest = float(limits(dtype).max) if op.get("saturate", 1) else np.inf
        return np.asarray(np.clip(steps + zero, -largest, largest)).astype(dtype)
    ends, whole = limits(dtype), np.rint(np.where(np.isnan(steps), nan, steps))
    return np.asarray(np.clip(whole + zero, ends.min, ends.max)).astype(np.int32).astype(dtype)


@rule("DequantizeLinear")
def dequantize(op: Op, x: Range, scale: Range, zero_point: Range | None = None) -> Range:
    dtype = np.dtype(np.float64) if op.precise else _type(op, "output_dtype", scale.dtype)
    work: Any = np.float64 if op.precise or x.dtype.itemsize > 2 else np.float32
    factor = laid_over(op, scale.centre.astype(work), x.centre.shape)

    def real(codes: Array) -> Array:
        values = codes.astype(work)
        if zero_point is not None and np.any(zero := zero_point.centre.astype(work)):
            values -= laid_over(op, zero, codes.shape)
        values *= factor
        return values

    y = real(x.centre)
    if x.is_exact and scale.is_exact and not scale.slack > ROUNDOFF**2 and x.dtype.itemsize <= 2:
        return Range.exact(y.astype(dtype, copy=False), rounded=True)
    error = (np.max(scale.spread() / np.abs(f64(scale.centre))) + scale.slack + roundoff(dtype)) * np.abs(y)
    return Range.spanning(y, () if x.is_exact else (real(x.low), real(x.high)), error, dtype)


@rule("DynamicQuantizeLinear")
def _quantize_dynamically(op: Op, x: Range) -> list[Range]:
    low, high = f32(x.centre).min(initial=0), f32(x.centre).max(initial=0)
    factor = f32((high - low) / f32(255) if high > low else 1)
    steps = f64(-low / factor)
    doubt = 2 * np.max(x.spread(), initial=0) / 255 + 2 * ROUNDOFF * f64(factor)
    scale = Range.around(f64(factor), doubt if high > low else 1.0, np.dtype(np.float32))
    zero_point = Range.exact(np.asarray(np.rint(np.nan_to_num(steps)).clip(0, 255), np.uint8))
    error = np.abs(f64(x.centre)) * doubt / f64(factor) + x.spread()
    codes = quantize(op, Range.around(f64(x.centre), error, x.dtype), Range.exact(factor), zero_point)
    assert isinstance(codes, Range)
    is_settled = bool(abs(steps % 1 - 0.5) > 4 * 255 * doubt / factor)
    return [Range(part.centre, part.low, part.high, part.rounded, is_settled) for part in (codes, scale, zero_point)]


def unpacked(packed: Array, bits: int) -> Array:
    """Along the last axis, each byte as its codes, the lowest bits first.

    >>> unpacked(np.uint8([0x21]), 4).tolist()
    [1, 2]
    """
    if 8 % bits:
        raise NoRule(f"its codes have {bits} bits")
    codes = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)
    return np.asarray(codes.reshape(*packed.shape[:-1], -1))


def block_weights(
    op: Op, packed: Array, scale: Array, zero_point: Array | None, groups: Array | None
) -> tuple[Array, Array, Array, Array]:
    """Of MatMulNBits: codes [N, K], scales and zero points [N, blocks], and the block of each column."""
    bits, rows, depth = op.get("bits", 4), op.get("N"), op.get("K")
    codes, scale = unpacked(packed.reshape(rows, -1), bits)[:, :depth], f32(scale).reshape(rows, -1)
    if zero_point is None:
        zero_point = np.full(scale.shape, 2 ** (bits - 1))
    elif zero_point.dtype == np.uint8:
        zero_point = unpacked(zero_point.reshape(rows, -1), bits)[:, : scale.shape[1]]
    blocks = np.arange(depth) // op.get("block_size") if groups is None else groups[:depth]
    return codes, scale, f32(zero_point).reshape(scale.shape), blocks


@rule("MatMulNBits")
def _matmul_nbits(op: Op, x: Range, packed: Range, scale: Range, *optional: Range | None) -> Range:
    """Kernels may take the zero point's term off after the sum, so its size counts toward the noise."""
    zero_point, groups, bias = (*optional, None, None, None)[:3]
    codes, scales, zeros, blocks = block_weights(
        op, packed.centre, scale.centre, centre_of(zero_point), centre_of(groups)
    )
    w = Range.exact(((codes - zeros[:, blocks]) * scales[:, blocks]).T.astype(x.dtype, copy=False), rounded=True)
    values, level, size = f64(x.centre), op.get("accuracy_level", 0), op.get("block_size")
    sizes = np.add.reduceat(np.abs(values), np.arange(0, len(blocks), size), axis=-1)
    if level in _LEVELS:
        x = Range.around(values, x.spread() + 2 * roundoff(_LEVELS[level]) * np.abs(values), x.dtype)
    elif level == 4:
        largest = np.maximum.reduceat(np.abs(values), np.arange(0, len(blocks), size), axis=-1)
        x = Range.around(values, x.spread() + largest[..., np.arange(len(blocks)) // size] / 253, x.dtype)
    y, error = summed(op, np.matmul, x, w, len(blocks), bias)
    offsets = sizes @ np.abs(f64(zeros * scales)).T if groups is None else 0.0
    return Range.around(y, error + size * ROUNDOFF * offsets, x.dtype)


@rule("GatherBlockQuantized")
def _gather_blocks(op: Op, table: Range, ids: Range, scale: Range, zero_point: Range | None = None) -> Range:
    """Codes in bytes count from their middle unless they have zero points, and those of 4-bit types from 0."""
    codes, zeros, bits = table.centre, centre_of(zero_point), op.get("bits", 4)
    along, axis = op.get("gather_axis", 0) % codes.ndim, op.get("quantize_axis", 1) % codes.ndim
    scales, blocks = scale.centre, {"axis": axis, "block_size": op.get("block_size", 128)}
    if along != axis:  # only the rows that are asked for
        codes, scales = (values.take(ids.centre.ravel(), along) for values in (codes, scales))
        zeros = None if zeros is None else zeros.take(ids.centre.ravel(), along)
    if table.dtype == np.uint8:
        codes = unpacked(codes, bits)
        middle = np.full(scales.shape, 2 ** (bits - 1), np.uint8)
        zeros = middle if zeros is None else unpacked(zeros, bits)[..., : scales.shape[-1]]
    grid = Range.exact(scales), None if zeros is None else Range.exact(zeros)
    rows = dequantize(Op(op.name, "DequantizeLinear", [], [], blocks), Range.exact(codes), *grid)
    assert isinstance(rows, Range)
    y = rows.centre.take(ids.centre.ravel(), along) if along == axis else rows.centre
    return Range.exact(y.reshape(*y.shape[:along], *ids.centre.shape, *y.shape[along + 1 :]), rounded=True)
