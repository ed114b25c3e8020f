"""Rounding the scale of a block to the type that holds it."""

import numpy as np

from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.rules import Rules, Step
from qconform.reference.tensors.blockwise.elements import E4M3
from qconform.reference.tensors.blockwise.float_weights import FloatBlocks
from qconform.reference.tensors.formats import Format


@Step
def free_scale_type(values: Array, real: Format) -> Array:
    """A scale to which its format gives no type."""
    return real.nearest(values)


@free_scale_type.convention("block-scale-kept-in-float32")
def _kept(values: Array, real: Format) -> Array:
    """The scales of float16 and bfloat16 weights are stored as float32."""
    return f32(values)


@Step
def e4m3_scale(values: Array) -> Array:
    return E4M3.nearest(values)


@e4m3_scale.convention("e4m3-scale-ties-away")
def _ties_away(values: Array) -> Array:
    """A scale halfway between two E4M3 values gets the larger, not the even one. A subnormal one is rounded by adding
    half a step in float32."""
    normal = E4M3.codebook.levels[np.searchsorted(E4M3.codebook.midpoints, values, side="right")]
    return np.where(values < 2.0**-6, np.floor(f32(values) * f32(512) + f32(0.5)) / f32(512), normal)


@Step
def e4m3_subnormals(rounded: Array, values: Array) -> Array:
    return rounded


@e4m3_subnormals.convention("e4m3-scale-stays-subnormal")
def _stays(rounded: Array, values: Array) -> Array:
    """A scale just below 2^-6 is not rounded up to it, but down to the largest subnormal, 7/8 of that."""
    return np.where(values < 2.0**-6, np.minimum(rounded, f32(7 / 512)), rounded)


@Step
def e4m3_top(rounded: Array) -> Array:
    return rounded


@e4m3_top.convention("e4m3-scale-jumps-to-largest", fault=True, advice="Keep the weights below 1488.")
def _jumps(rounded: Array) -> Array:
    """Every scale from 256 on becomes 448, though E4M3 has six values between, so the top codes go unused."""
    return np.where(rounded >= 256, f32(448), rounded)


def stored_scale(part: str, values: Array, blocks: FloatBlocks, rules: Rules) -> Array:
    if blocks.format.scales[part] is E4M3:
        return rules[e4m3_top](rules[e4m3_subnormals](rules[e4m3_scale](values), values))
    return rules[free_scale_type](values, blocks.real)
