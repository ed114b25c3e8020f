"""Weighted kernels whose quantizer is given a real range, into which an optimizer folds the scales and the bias."""

import functools
import math
from dataclasses import replace

import numpy as np

from qconform.reference.conventions.by_range.unweighted import fused_codes
from qconform.reference.conventions.codes.division import multiply_add
from qconform.reference.conventions.kernels.floating import clamped
from qconform.reference.conventions.weighted.accumulation import accumulation, in_accumulator, weights_in_use
from qconform.reference.conventions.weighted.bias import real_bias
from qconform.reference.conventions.weighted.layer import fused_relu, weighted_kernel
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.floats import fma
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.convolution import padded
from qconform.reference.tensors.kernels.layer import Layer
from qconform.reference.tensors.kernels.ranges import Ends

#: A shift below this share of the range is dropped, so that scaling is all that is left.
_NEGLIGIBLE = 1e-5
#: Shifts of channels that lie this near to the first channel's are replaced by it.
_ALIKE = 5e-5
#: Float sums are added in the kernel's order for outputs within so many steps of a tie, and up to so many terms in all.
_NEAR_A_TIE = 1 / 64
_MOST_TERMS = 1 << 20


@weights_in_use.convention(
    "weight-codes-halved", fault=True, advice="Use uint8 activations, or a CPU with VNNI, where all 8 bits count."
)
def _halved(layer: Layer) -> Layer:
    """For a signed input, a convolution halves its weights and rounds them, to keep pairs of products within 16 bits.
    The sum is doubled, so every weight loses its last bit."""
    return _even_weights(layer) if layer.geometry and layer.x.dtype == layer.w.dtype == np.int8 else layer


@functools.lru_cache(maxsize=16)
def _even_weights(layer: Layer) -> Layer:
    return replace(layer, w=np.rint(layer.w / 2).astype(np.int8), w_scale=layer.w_scale * 2)


@functools.lru_cache(maxsize=16)
def _padding_read(layer: Layer) -> Layer:
    """A convolution whose input has a zero point reads its padding as that code, like any pixel."""
    if layer.geometry is None or layer.output_padding is not None or not layer.x_zero_point:
        return layer
    inner = replace(layer.geometry, before=(0, 0), after=(0, 0))
    return replace(layer, x=padded(layer.x, layer.geometry, layer.x_zero_point), geometry=inner)


@Step
def last_factor(values: Array, factor: Array) -> Array:
    """Where only one factor is left, the kernel is handed its reciprocal as the output's scale."""
    return f32(values * (f32(1) / f32(1 / f64(factor))))


@last_factor.convention("divided-by-inverted-factor")
def _divided(values: Array, factor: Array) -> Array:
    """The quantizer's factor is inverted, and the kernel divides by that, which moves values beside a tie."""
    return f32(values / f32(1 / f64(factor)))


def _steps(values: Array, factor: Array, shift: Array, ends: Ends, rules: Rules) -> Array:
    """What is rounded to a code at the end of a kernel. Only one factor with one shift makes a fused multiply-add."""
    first = np.ravel(shift)[0]
    shift = f32((first if np.all(np.abs(shift - first) < _ALIKE) else shift) + f32(ends.qmin))
    if shift.ndim == 0 and abs(shift) < _NEGLIGIBLE * (ends.qmax - ends.qmin):
        return rules[last_factor](values, factor) if factor.size == 1 else f32(values * factor)
    return fma(values, factor, shift) if shift.ndim == 0 and factor.size == 1 else f32(values * factor + shift)


def _scale(layer: Layer) -> Array:
    return f32(layer.x_scale * layer.per_output(layer.w_scale))


@Step
def bias_and_range(sums: Array, scale: Array, bias: Array, ends: Ends, rules: Rules) -> Array:
    return _steps(rules[multiply_add](sums, scale, bias), ends.factor, ends.shift, ends, rules)


@bias_and_range.convention("bias-folded-into-range")
def _bias_folded(sums: Array, scale: Array, bias: Array, ends: Ends, rules: Rules) -> Array:
    """The bias is scaled apart and added to the quantizer's shift in float32, so one that cancels a large sum costs
    precision."""
    if scale.size == 1 and np.ptp(bias) == 0:  # one number for all channels moves the ends themselves
        moved = ends.moved(-bias).over(scale)
        return _steps(sums, moved.factor, moved.shift, moved, rules)
    values, factor = (sums, f32(ends.factor * scale)) if scale.size > 1 else (f32(sums * scale), ends.factor)
    return _steps(values, factor, f32(ends.shift + bias * ends.factor), ends, rules)


@weighted_kernel.convention("requantized-by-range", excludes=("dequantized-product-in-float32",))
def _by_range(layer: Layer, bias: Array | None, grid: Grid, relu: bool, rules: Rules) -> Array:
    """The sum is quantized in float32 by the ends of the output's range, which are divided by the operands' scales if
    no bias comes between. Where a tie goes then depends on the zero point, and values beside one move."""
    used, ends = _padding_read(rules[weights_in_use](layer)), Ends.of(grid)
    sums, scale = in_accumulator(rules[accumulation](used), rules), _scale(used)
    if bias is not None:
        steps = rules[bias_and_range](f32(sums), scale, real_bias(bias, _scale(layer)), ends, rules)
    else:
        ends = ends.over(scale)
        if layer.geometry is None and layer.x_zero_point and layer.w.ndim == 2 and not relu:
            lifted = layer.x_zero_point * layer.weight_sums
            sums, ends = sums + lifted, ends.moved(f32(lifted))  # the input's zero point is folded in too
        steps = _steps(f32(sums), ends.factor, ends.shift, ends, rules)
    return clamped(np.rint(steps), fused_relu.standard(grid) if relu else grid, rules)


@weighted_kernel.convention("dequantized-sums-then-range", excludes=("dequantized-product-in-float32",))
def _in_float32(layer: Layer, bias: Array | None, grid: Grid, relu: bool, rules: Rules) -> Array:
    """There is no integer kernel. Both operands are dequantized, their products are added in float32, tap by
    tap, and the result is quantized by the ends of the output's range. That moves ties and values beside them."""
    real = f32(0) if bias is None else real_bias(bias, _scale(layer))
    codes = fused_codes(f32(_sums_in_turn(layer, real, grid) + real), Ends.of(grid))
    return clamped(codes, fused_relu.standard(grid) if relu else grid, rules)


def _sums_in_turn(layer: Layer, bias: Array, grid: Grid) -> Array:
    """Exact sums, but for the outputs nearest to a tie, where the order can show."""
    sums = f64(layer.sums * f64(_scale(layer)))
    axes = (-1, 1) if layer.geometry is None else (-1, 1, 1, 1) if layer.output_padding is None else (-1, 1, 1)
    if layer.output_padding is not None and layer.w_scale.size not in (1, layer.w.shape[1]):
        return f32(sums)  # its scales lie along no axis of the weights
    w_scale, w_zero_point = layer.w_scale.reshape(axes), layer.w_zero_point.reshape(axes)
    x = f32((f32(layer.x) - f32(layer.x_zero_point)) * layer.x_scale)
    w = f32((f32(layer.w) - w_zero_point) * w_scale)
    if layer.w.ndim == 2 and layer.w.dtype == np.uint8:  # these stay compressed, and the kernel scales them itself
        w = fma(f32(layer.w), w_scale, f32(-w_zero_point * w_scale))
    patches, filters = np.broadcast_arrays(*replace(layer, w=w).terms(x, 0))
    distance = np.abs((sums + bias) / grid.scale % 1 - 0.5).ravel()
    nearest = np.argsort(distance, kind="stable")[: _MOST_TERMS // math.prod(patches.shape[-3:])]
    if (nearest := nearest[distance[nearest] < _NEAR_A_TIE]).size:
        where = np.unravel_index(nearest, patches.shape[:-3])
        taps = _chains(patches[where], filters[where]).reshape(nearest.size, -1)
        backward = layer.output_padding is not None and layer.geometry is not None and layer.geometry.stride == (1, 1)
        sums.flat[nearest] = np.cumsum(taps[:, ::-1] if backward else taps, axis=1)[:, -1]
    return f32(sums)


def _chains(x: Array, w: Array) -> Array:
    """For each tap of a filter, a chain of fused multiply-adds along the channels."""
    total = np.zeros(x.shape[:-1], np.float32)
    for term in range(x.shape[-1]):
        total = fma(x[..., term], w[..., term], total)
    return total
