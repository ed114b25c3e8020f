"""Resizing an image of codes: where its new pixels lie, and how their neighbours are blended."""

from collections.abc import Callable

import numpy as np

from qconform.reference.conventions.encoding import multiply_add
from qconform.reference.conventions.floating import clamped
from qconform.reference.conventions.rounding import nearest
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.fixed_point import i64
from qconform.reference.numerics.floats import fma
from qconform.reference.numerics.rational import exact_total, rational
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.operands import Operand
from qconform.reference.tensors.sampling import Axis, Sampling, Taps

_ONE = f32(1)
_EXACT_STRIDE = "Resize by a power of two, or to a size at which 1024 * input size / output size is whole."


@Step
def placement(axis: Axis, rules: Rules) -> Taps:
    over, under = axis.stride.as_integer_ratio()
    return Taps.at(2 * over * np.arange(axis.size) + (over - under) * axis.centred, 2 * under, axis.length)


def _in_float32(axis: Axis) -> tuple[Array, Array, Array]:
    """The indices of the new pixels, the stride, and how far a pixel's centre lies from its index."""
    return f32(np.arange(axis.size)), f32(float(axis.stride)), f32(axis.centred / 2)


@placement.convention("positions-by-float32-stride", redefines=True)
def _by_stride(axis: Axis, rules: Rules) -> Taps:
    """A pixel's position is its index times a float32 stride. That moves the weights of a blend slightly, and a
    position on the edge between two pixels may fall to either."""
    index, stride, half = _in_float32(axis)
    return Taps.at(f64(rules[multiply_add](index + half, stride, -half)), 1, axis.length)


@placement.convention("positions-by-float32-stride-and-offset", redefines=True)
def _by_stride_and_offset(axis: Axis, rules: Rules) -> Taps:
    """A pixel's position is its index times a float32 stride, plus the float32 position of the first pixel. That moves
    the weights of a blend slightly."""
    index, stride, half = _in_float32(axis)
    return Taps.at(f64(rules[multiply_add](index, stride, f32(half * stride - half))), 1, axis.length)


@placement.convention("positions-by-float32-factor", redefines=True)
def _by_factor(axis: Axis, rules: Rules) -> Taps:
    """A pixel's position is its index divided by a float32 factor. That moves the weights of a blend slightly, and a
    position on the edge between two pixels may fall to either."""
    index, _, half = _in_float32(axis)
    if axis.coordinates == "align_corners":
        return Taps.at(f64(index * f32(axis.length - 1) / f32(max(axis.size - 1, 1))), 1, axis.length)
    return Taps.at(f64((index + half) / f32(float(axis.factor)) - half), 1, axis.length)


@placement.convention("stride-in-1024ths", fault=True, advice=_EXACT_STRIDE)
def _in_1024ths(axis: Axis, rules: Rules) -> Taps:
    """The stride is rounded to 1/1024 of a pixel, and its error adds up along the row or column. The image is
    stretched, by up to a pixel in 2,048."""
    stride = (2048 * axis.stride + 1) // 2
    return Taps.at(stride * np.arange(axis.size) + (stride // 2 - 512) * axis.centred, 1024, axis.length)


@placement.convention(
    "stride-raised-to-65536ths", fault=True, advice="Resize by a whole factor, or use half-pixel centres."
)
def _in_65536ths(axis: Axis, rules: Rules) -> Taps:
    """The stride is raised to the next 1/65536 of a pixel, and its error adds up along the row or column. Far along,
    the next pixel is taken too early."""
    stride = 65536 * axis.stride // 1 + 1
    return Taps.at(stride * np.arange(axis.size) + (stride // 2 - 32768) * axis.centred, 65536, axis.length)


@placement.convention(
    "always-nearest-to-centre",
    fault=True,
    advice="Resize by a whole factor without align_corners, where all rules agree.",
)
def _always_centred(axis: Axis, rules: Rules) -> Taps:
    """Whichever coordinates and rounding were asked for, each new pixel takes the old one under its centre."""
    centres = (f32(np.arange(axis.size)) + f32(0.5)) * f32(axis.length) / f32(axis.size)
    return Taps.at(i64(centres), 1, axis.length)


@Step
def midway(taps: Taps) -> Taps:
    """The positions from which the nearest pixel is chosen."""
    return taps


@midway.convention("midway-within-a-millionth", redefines=True)
def _nearly_midway(taps: Taps) -> Taps:
    """A position within a millionth of a pixel of midway counts as midway, which undoes most of float32's error."""
    return taps._replace(weight=np.where(np.abs(taps.weight / taps.unit - 0.5) <= 1e-6, taps.unit / 2, taps.weight))


@Step
def weighing(taps: Taps) -> Taps:
    return taps


@weighing.convention("weights-in-2048ths")
def _in_2048ths(taps: Taps) -> Taps:
    """The weights of a blend are rounded to 11 bits, which moves values beside a tie."""
    return taps._replace(weight=i64(np.rint(taps.fraction * 2048)), unit=2048)


@weighing.convention("weights-cut-to-1024ths")
def _cut_to_1024ths(taps: Taps) -> Taps:
    """The weights of a blend are cut to 10 bits, which moves an 8-bit result by up to half a step."""
    return taps._replace(weight=i64(np.floor(taps.fraction * 1024)), unit=1024)


@Step
def reading(x: Array, sampling: Sampling) -> tuple[Array, Sampling]:
    """The images that a blend reads, and where."""
    return x, sampling


@reading.convention("blend-reads-past-the-row", fault=True, advice=_EXACT_STRIDE)
def _past_the_row(x: Array, sampling: Sampling) -> tuple[Array, Sampling]:
    """A position that has drifted past the last pixel is not brought back. The last columns then read the start of the
    next row, and the last rows whatever follows the image in memory."""

    def unclamped(taps: Taps) -> Taps:
        beyond = i64(np.maximum(taps.weight // taps.unit, 0) * (taps.low == taps.high))
        return taps._replace(low=taps.low + beyond, weight=taps.weight - beyond * taps.unit)

    rows, columns = unclamped(sampling.rows), unclamped(sampling.columns)
    count, channels, height, width = x.shape
    image, row, column = np.ogrid[:count, : max(height, rows.low.max() + 1), : max(width, columns.low.max() + 1)]
    pixels = x.transpose(0, 2, 3, 1).reshape(-1, channels).take((image * height + row) * width + column, 0, mode="clip")
    return pixels.transpose(0, 3, 1, 2), Sampling(rows, columns)


@Step
def float_blend(values: Array, sampling: Sampling, rules: Rules) -> Array:
    return f32(sampling.sums(f64(values)) / sampling.unit)


@float_blend.convention("four-pixels-column-by-column")
def _pixels_first(values: Array, sampling: Sampling, rules: Rules) -> Array:
    """In float32, each of the four pixels is multiplied by its row's weight and then by its column's, and they are
    added column by column."""
    (a, b, c, d), down, across = sampling.corners(values), sampling.rows.fraction[:, None], sampling.columns.fraction
    up, back = _ONE - down, _ONE - across
    return f32(a * up * back + c * down * back + b * up * across + d * down * across)


@float_blend.convention("four-pixels-row-by-row")
def _row_by_row(values: Array, sampling: Sampling, rules: Rules) -> Array:
    """In float32, each of the four pixels is multiplied by its row's weight and then by its column's, and they are
    added row by row. At the image's edge one pixel has the whole weight."""
    down, across = (f32(taps.fraction * (taps.low < taps.high)) for taps in (sampling.rows, sampling.columns))
    (a, b, c, d), down = sampling.corners(values), down[:, None]
    up, back = _ONE - down, _ONE - across
    return f32(a * up * back + b * up * across + c * down * back + d * down * across)


@float_blend.convention("four-pixels-times-joint-weights")
def _weights_first(values: Array, sampling: Sampling, rules: Rules) -> Array:
    """In float32, each of the four pixels is multiplied by the product of its two weights. Those need not add up to
    exactly 1, so even a flat image can blend to slightly more or less than its value."""
    down = rules[edge_weights](sampling.rows, values.shape[2])[:, None]
    across = rules[edge_weights](sampling.columns, values.shape[3])
    (a, b, c, d), up, back = sampling.corners(values), _ONE - down, _ONE - across
    return f32(up * back * a + up * across * b + down * back * c + down * across * d)


@Step
def edge_weights(taps: Taps, length: int) -> Array:
    """The float32 weights. Beyond the image's edge both neighbours are one pixel, and only rounding depends on them."""
    return taps.fraction


@edge_weights.convention("last-pixel-weighed-in-halves")
def _in_halves(taps: Taps, length: int) -> Array:
    """Beyond the centre of the last pixel, that pixel is blended with itself, half and half. Before the first, it has
    the whole weight. Only float32 rounding tells this from any other pair of weights."""
    return f32(np.where(taps.low == length - 1, 0.5, np.maximum(taps.fraction, 0)))


def _nested(values: Array, sampling: Sampling, between: Callable[[Array, Array, Array], Array]) -> Array:
    down, across = (np.maximum(taps.fraction, f32(0)) for taps in (sampling.rows, sampling.columns))
    a, b, c, d = sampling.corners(values)
    return between(between(a, b, across), between(c, d, across), down[:, None])


@float_blend.convention("columns-then-rows")
def _columns_then_rows(values: Array, sampling: Sampling, rules: Rules) -> Array:
    """In float32, the two upper pixels are blended, then the two lower ones, and then the two results."""
    return _nested(values, sampling, lambda low, high, weight: f32((_ONE - weight) * low + weight * high))


@float_blend.convention("columns-then-rows-fused-in-blocks-of-8")
def _fused_in_blocks(values: Array, sampling: Sampling, rules: Rules) -> Array:
    """In float32, the two upper pixels are blended, then the two lower ones, and then the two results. Each sum is
    fused with its second product in whole blocks of 8 channels, and with its first after them."""
    blocks, tail = np.split(values, [values.shape[1] // 8 * 8], axis=1)
    parts = (
        _nested(blocks, sampling, lambda low, high, weight: fma(weight, high, (_ONE - weight) * low)),
        _nested(tail, sampling, lambda low, high, weight: fma(_ONE - weight, low, weight * high)),
    )
    return np.concatenate(parts, axis=1)


@Step
def blending(x: Operand, sampling: Sampling, grid: Grid, rules: Rules) -> Array:
    return clamped(nearest(_steps(i64(x.steps), x, sampling, grid), rules) + grid.zero_point, grid, rules)


def _steps(values: Array, x: Operand, sampling: Sampling, grid: Grid) -> Array:
    sums, factor = sampling.sums(values), rational(x.scale) / rational(grid.scale) / sampling.unit
    return f64(sums * float(factor)) if sums.dtype.kind == "f" else exact_total((sums, factor))


def _stored(blends: Array, x: Operand, grid: Grid, rules: Rules) -> Array:
    """Round blends of the stored codes."""
    moved = (f64(blends) - f64(x.zero_point)) * (f64(x.scale) / f64(grid.scale)) + f64(grid.zero_point)
    return clamped(rules[blend_rounding](moved.astype(blends.dtype), rules), grid, rules)


@Step
def blend_rounding(codes: Array, rules: Rules) -> Array:
    return nearest(codes, rules)


@blend_rounding.convention("blend-truncated", fault=True, advice="Resize in float, between two quantizers.")
def _truncated(codes: Array, rules: Rules) -> Array:
    """The fraction of a blend is cut off, so the image moves toward code 0 by half a step on average."""
    return np.asarray(np.trunc(codes))


@blending.convention("blend-of-stored-codes")
def _of_codes(x: Operand, sampling: Sampling, grid: Grid, rules: Rules) -> Array:
    """A blend is rounded with the zero point in it, so where a tie goes depends on the zero point."""
    return _stored(f64(sampling.sums(i64(x.codes)) / sampling.unit), x, grid, rules)


@blending.convention("stored-codes-blended-in-float32")
def _of_codes_in_float32(x: Operand, sampling: Sampling, grid: Grid, rules: Rules) -> Array:
    """The stored codes are blended in float32 and rounded with the zero point in them, which moves values beside a
    tie, and lets the zero point decide where a tie goes."""
    return _stored(rules[float_blend](f32(x.codes), sampling, rules), x, grid, rules)


@blending.convention("float32-blend-requantized")
def _requantized(x: Operand, sampling: Sampling, grid: Grid, rules: Rules) -> Array:
    """The stored codes are blended in float32, and the zero point is taken off and added again before rounding. That
    moves values beside a tie, and an odd zero point flips ties."""
    steps = f32(rules[float_blend](f32(x.codes), sampling, rules) - x.zero_point)
    return clamped(nearest(f32(steps * (x.scale / grid.scale) + grid.zero_point), rules), grid, rules)


@blending.convention("blended-in-128ths", fault=True, advice="Resize in float, between two quantizers.")
def _in_128ths(x: Operand, sampling: Sampling, grid: Grid, rules: Rules) -> Array:
    """The weights are cut to 7 bits, and the difference between the two rows to whole codes. Across a sharp edge a
    blend can be four steps off."""
    down, across = (np.floor(f64(taps.fraction) * 128) for taps in (sampling.rows, sampling.columns))
    a, b, c, d = sampling.corners(f64(x.codes))
    top, bottom = 128 * a + (b - a) * across, 128 * c + (d - c) * across
    return _stored(np.floor((top + np.trunc((bottom - top) / 128) * down[:, None]) / 128 + 0.5), x, grid, rules)


@Step
def written(codes: Array, x: Array) -> Array:
    """The blends of `x`, as they arrive in the output."""
    return codes


@written.convention("one-pixel-image-scrambled", fault=True, advice="Expand a 1x1 image, or resize it by nearest.")
def _scrambled(codes: Array, x: Array) -> Array:
    """An image of one pixel fits both layouts. It is resized as channels-last and the result is read as channels-first,
    so the channels are spread over the pixels."""
    return codes.transpose(0, 2, 3, 1).reshape(codes.shape) if x.shape[2:] == (1, 1) else codes
