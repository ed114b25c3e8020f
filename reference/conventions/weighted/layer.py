"""A weighted kernel from its operands to its codes: what is done around the sums, the bias and the requantization."""

from dataclasses import replace

import numpy as np

from qconform.reference.conventions.codes.rounding import in_tail, nearest_in_loop
from qconform.reference.conventions.kernels.requantization import BEYOND_FLOAT32, Scaled, around, requantized
from qconform.reference.conventions.weighted.accumulation import (
    accumulation,
    in_blocks,
    transposed_weights,
    weight_scales_in_use,
    weights_in_use,
)
from qconform.reference.conventions.weighted.bias import biased
from qconform.reference.conventions.weighted.wide_sums import wide_multiplier
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import STANDARD, Rules, Step
from qconform.reference.numerics.fast_rounding import rounded_in_floats
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.layer import Layer

_LARGE = 1 << 15
_TIES_AWAY = Rules.named("ties-away-from-zero")


@Step
def inner_tail(steps: Array, rounded: Array, layer: Layer) -> Array:
    """The rounded steps, once scalar code has done those that an inner loop leaves over."""
    return rounded


def _ties_away(tail: Array, steps: Array, rounded: Array) -> Array:
    return np.where(tail, nearest_in_loop(steps, _TIES_AWAY), rounded)


@inner_tail.convention("channel-tail-of-8-ties-away")
def _channel_tail(steps: Array, rounded: Array, layer: Layer) -> Array:
    """Channels after the last whole block of 8 take a scalar path that rounds ties away from zero, so equal channels
    can get different codes."""
    return _ties_away(layer.per_output(in_tail((layer.outputs,), 8)), steps, rounded)


@inner_tail.convention("channels-last-tail-of-16-ties-away")
def _channels_last_tail(steps: Array, rounded: Array, layer: Layer) -> Array:
    """In NHWC order, outputs after the last whole block of 16 take a scalar path that rounds ties away from zero."""
    if layer.geometry is None:
        return rounded
    return _ties_away(np.moveaxis(in_tail(np.moveaxis(steps, 1, -1).shape, 16), -1, 1), steps, rounded)


def _register_tails(width: int) -> None:
    ending = f"after the last whole block of {width} take a scalar path that rounds exactly, ties away from zero."

    @inner_tail.convention(f"plane-tail-of-{width}-ties-away", description=f"In each channel, outputs {ending}")
    def _plane(steps: Array, rounded: Array, layer: Layer) -> Array:
        return _ties_away(in_tail(steps.shape[2:], width), steps, rounded) if layer.geometry else rounded

    @inner_tail.convention(
        f"image-tail-of-{width}-ties-away", description=f"In each group of an image, outputs {ending}"
    )
    def _image(steps: Array, rounded: Array, layer: Layer) -> Array:
        shape = steps.shape
        if layer.geometry is None or layer.geometry.groups == shape[1] > 1:  # there it would restate the plane's tail
            return rounded
        groups = layer.geometry.groups
        return _ties_away(np.tile(in_tail((shape[1] // groups, *shape[2:]), width), (groups, 1, 1)), steps, rounded)


_register_tails(8)
_register_tails(16)


@Step
def fused_relu(grid: Grid) -> Grid:
    return replace(grid, qmin=max(grid.qmin, int(grid.zero_point)))


@fused_relu.convention("relu-dropped", fault=True, advice="Apply the ReLU as a layer of its own.")
def _no_relu(grid: Grid) -> Grid:
    """The fused ReLU is accepted and then left out."""
    return grid


@Step
def scales_passed(scale: Array) -> Array:
    return scale


@scales_passed.convention("scales-inverted-twice", excludes=BEYOND_FLOAT32)
def _inverted_twice(scale: Array) -> Array:
    """The scales reach the kernel as float32 reciprocals and are inverted again, which can move each by an ulp. Those
    of a convolution's weights are passed as they are."""
    return f32(f32(1) / (f32(1) / scale))


@Step
def scale_order(values: Scaled) -> Scaled:
    return values


@scale_order.convention("input-scale-then-weight-scale", excludes=("float32-multiplier", *BEYOND_FLOAT32))
def _in_turn(values: Scaled) -> Scaled:
    """The sum is multiplied by x_scale and then by w_scale in float32, not by their product, which moves values beside
    a tie."""
    return replace(values, sums=f32(f32(values.sums) * values.a_scale), a_scale=f32(1))


@Step
def signed_output(grid: Grid) -> int:
    """How much higher than its own codes an int8 output is computed."""
    return 0


@signed_output.convention("computed-as-uint8")
def _as_unsigned(grid: Grid) -> int:
    """The kernel is for uint8 only, so int8 codes pass through it 128 higher. That shows where the zero point is added
    before rounding."""
    return 128


@Step
def unsigned_output(grid: Grid) -> int:
    """How much higher than its own codes a uint8 output is computed."""
    return 0


@unsigned_output.convention("computed-as-int8")
def _as_signed(grid: Grid) -> int:
    """The kernel is for int8 only, so uint8 codes pass through it 128 lower. That shows where the zero point is added
    before rounding."""
    return -128


@Step
def columns_added(sums: Array, rows: int, columns: int) -> Array:
    """The sums of a transposed convolution, to which the output padding adds so many rows and columns."""
    return sums


@columns_added.convention(
    "output-padding-needs-height", fault=True, advice="Pad the height too, and cut the extra rows off."
)
def _needs_height(sums: Array, rows: int, columns: int) -> Array:
    """The output padding of the width is left out when that of the height is 0, so the result is too narrow."""
    return sums if rows else sums[..., : max(1, sums.shape[-1] - columns)]


@Step
def bias_axis(bias: Array, shape: tuple[int, ...]) -> Array:
    """Shape the bias of a batch of matrix products, which has one value a column."""
    return bias


@bias_axis.convention("bias-along-rows", fault=True, advice="Add the bias in a layer of its own.")
def _along_rows(bias: Array, shape: tuple[int, ...]) -> Array:
    """The bias has one value a column of the result, and is added to its rows."""
    return bias[:, None] if shape[-2] == shape[-1] else bias


def summed(given: Layer, bias: Array | None, rules: Rules) -> Scaled:
    layer = given if given.output_padding is None else rules[transposed_weights](given)
    layer = rules[weights_in_use](rules[weight_scales_in_use](layer))
    if bias is not None and bias.dtype.kind == "i" and layer.w_scale is not given.w_scale:
        bias = f32(bias) * (given.x_scale * given.per_output(given.w_scale))  # its real value stays what it was
    sums = rules[accumulation](in_blocks(layer, rules))
    if layer.output_padding and layer.output_padding[1]:
        sums = rules[columns_added](sums, *layer.output_padding)
    return biased(Scaled(sums, layer.x_scale, layer.per_output(layer.w_scale)), bias, rules)


def _standard_codes(layer: Layer, bias: Array | None, grid: Grid) -> Array:
    """The ground truth of a large layer. Floats decide all but the outputs beside a tie, which are redone exactly."""
    values = Scaled(layer.sums, layer.x_scale, layer.per_output(layer.w_scale))
    offset = f64(0) if bias is None else bias * values.scale if bias.dtype.kind == "i" else f64(bias)
    factor, shift = values.scale / grid.scale, offset / grid.scale + grid.zero_point
    codes, unsure = rounded_in_floats(values.sums, factor, shift, (grid.qmin, grid.qmax), layer.x.dtype)

    def pick(each: Array) -> Array:
        return np.asarray(np.broadcast_to(each, codes.shape).flat[unsure])

    if unsure.size:
        few = Scaled(pick(values.sums), values.a_scale, pick(values.b_scale))
        codes.flat[unsure] = requantized(biased(few, None if bias is None else pick(bias), STANDARD), grid, STANDARD)
    return codes


def output_codes(layer: Layer, bias: Array | None, grid: Grid, relu: bool, rules: Rules) -> Array:
    """The codes of a layer's output on `grid`. `bias` broadcasts against them."""
    return rules[weighted_kernel](layer, bias, grid, relu, rules)


@Step
def weighted_kernel(layer: Layer, bias: Array | None, grid: Grid, relu: bool, rules: Rules) -> Array:
    def rounding(steps: Array, rules: Rules) -> Array:
        return rules[inner_tail](steps, nearest_in_loop(steps, rules), layer)

    grid = rules[fused_relu](grid) if relu else grid
    if rules is STANDARD and layer.sums.size > _LARGE:
        return _standard_codes(layer, bias, grid)
    values = _values_passed(summed(layer, bias, rules), layer, around(rules))
    if layer.x.dtype == np.int16:
        return requantized(*rules[wide_multiplier](values, grid, rules), rules, rounding)
    passed = _grid_passed(grid, layer, around(rules))
    return requantized(values, passed, rules, rounding) + f32(grid.qmin - passed.qmin)


def _values_passed(values: Scaled, layer: Layer, rules: Rules) -> Scaled:
    """The sums and their scales, as the kernel gets them."""
    passed = rules[scales_passed]
    w_scale = values.b_scale if layer.geometry else passed(values.b_scale)
    return rules[scale_order](Scaled(values.sums, passed(values.a_scale), w_scale, values.offset))


def _grid_passed(grid: Grid, layer: Layer, rules: Rules) -> Grid:
    """The output's grid, in the type of code that the kernel has."""
    shift = rules[signed_output if layer.x.dtype.kind == "i" else unsigned_output](grid)
    return Grid(rules[scales_passed](grid.scale), f32(grid.zero_point + shift), grid.qmin + shift, grid.qmax + shift)
