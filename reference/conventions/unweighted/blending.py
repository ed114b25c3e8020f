"""Blending the four neighbours of each new pixel of a resized image."""

from collections.abc import Callable

import numpy as np

from qconform.reference.conventions.codes.rounding import nearest
from qconform.reference.conventions.kernels.floating import clamped
from qconform.reference.conventions.unweighted.placing import EXACT_STRIDE
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.fixed_point import i64
from qconform.reference.numerics.floats import fma
from qconform.reference.numerics.rational import exact_total, rational
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.operands import Operand
from qconform.reference.tensors.kernels.sampling import Sampling, Taps

#: A blend of two pixels, given the weight of the second.
Between = Callable[[Array, Array, Array], Array]

_ONE = f32(1)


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


@reading.convention("blend-reads-past-the-row", fault=True, advice=EXACT_STRIDE)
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


def _unfused(low: Array, high: Array, weight: Array) -> Array:
    return f32((_ONE - weight) * low + weight * high)


def _first_fused(low: Array, high: Array, weight: Array) -> Array:
    return fma(_ONE - weight, low, weight * high)


def _second_fused(low: Array, high: Array, weight: Array) -> Array:
    return fma(weight, high, (_ONE - weight) * low)


def _nested(values: Array, sampling: Sampling, in_a_row: Between, of_rows: Between) -> Array:
    down, across = (np.maximum(taps.fraction, f32(0)) for taps in (sampling.rows, sampling.columns))
    a, b, c, d = sampling.corners(values)
    return of_rows(in_a_row(a, b, across), in_a_row(c, d, across), down[:, None])


@float_blend.convention("columns-then-rows")
def _columns_then_rows(values: Array, sampling: Sampling, rules: Rules) -> Array:
    """In float32, the two upper pixels are blended, then the two lower ones, and then the two results."""
    return _nested(values, sampling, _unfused, _unfused)


@float_blend.convention("columns-then-rows-fused")
def _fused(values: Array, sampling: Sampling, rules: Rules) -> Array:
    """In float32, the two upper pixels are blended, then the two lower ones, and then the two results. The products of
    the left pixels and of the lower row are fused with their sums."""
    return _nested(values, sampling, _first_fused, _second_fused)


@float_blend.convention("columns-then-rows-fused-in-blocks-of-8")
def _fused_in_blocks(values: Array, sampling: Sampling, rules: Rules) -> Array:
    """In float32, the two upper pixels are blended, then the two lower ones, and then the two results. Each sum is
    fused with its second product in whole blocks of 8 channels, and with its first after them."""
    parts = zip(np.split(values, [values.shape[1] // 8 * 8], axis=1), (_second_fused, _first_fused), strict=True)
    return np.concatenate([_nested(part, sampling, between, between) for part, between in parts], axis=1)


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
