"""A weighted kernel from its operands to its codes: what is done around the sums, the bias and the requantization."""

from dataclasses import replace

import numpy as np

from qconform.reference.conventions.accumulation import accumulation, weight_scales_in_use, weights_in_use
from qconform.reference.conventions.bias import biased
from qconform.reference.conventions.requantization import Scaled, requantized
from qconform.reference.conventions.rounding import in_tail, nearest_in_loop
from qconform.reference.floats import Array
from qconform.reference.grid import Grid
from qconform.reference.layer import Layer
from qconform.reference.rules import Rules, Step

_TIES_AWAY = Rules.named("ties-away-from-zero")


@Step
def inner_tail(shape: tuple[int, ...], channel_axis: int) -> Array | None:
    """Mark the outputs that an inner loop leaves to scalar code, which rounds exactly and ties away from zero."""
    return None


@inner_tail.convention("channel-tail-of-8-ties-away")
def _channel_tail(shape: tuple[int, ...], channel_axis: int) -> Array | None:
    """Channels after the last whole block of 8 take a scalar path that rounds ties away from zero, so equal channels
    can get different codes."""
    return in_tail((shape[channel_axis], *[1] * (len(shape) - 1 - channel_axis % len(shape))), 8)


@Step
def fused_relu(grid: Grid) -> Grid:
    return replace(grid, qmin=max(grid.qmin, int(grid.zero_point)))


@fused_relu.convention("relu-dropped", fault=True, advice="Apply the ReLU as a layer of its own.")
def _no_relu(grid: Grid) -> Grid:
    """The fused ReLU is accepted and then left out."""
    return grid


@Step
def bias_axis(bias: Array, shape: tuple[int, ...]) -> Array:
    """Shape the bias of a batch of matrix products, which has one value a column."""
    return bias


@bias_axis.convention("bias-along-rows", fault=True, advice="Add the bias in a layer of its own.")
def _along_rows(bias: Array, shape: tuple[int, ...]) -> Array:
    """The bias has one value a column of the result, and is added to its rows."""
    return bias[:, None] if shape[-2] == shape[-1] else bias


def output_codes(layer: Layer, bias: Array | None, grid: Grid, relu: bool, rules: Rules) -> Array:
    """The codes of a layer's output on `grid`, as floats. `bias` broadcasts against them."""

    def rounding(steps: Array, rules: Rules) -> Array:
        body, tail = nearest_in_loop(steps, rules), rules[inner_tail](steps.shape, layer.channel_axis)
        return body if tail is None else np.where(tail, nearest_in_loop(steps, _TIES_AWAY), body)

    given, layer = layer, rules[weights_in_use](rules[weight_scales_in_use](layer))
    if bias is not None and bias.dtype.kind == "i" and layer.w_scale is not given.w_scale:
        bias = bias.astype(np.float32) * (given.x_scale * given.per_output(given.w_scale))
    values = Scaled(rules[accumulation](layer), layer.x_scale, layer.per_output(layer.w_scale))
    return requantized(biased(values, bias, rules), rules[fused_relu](grid) if relu else grid, rules, rounding)
