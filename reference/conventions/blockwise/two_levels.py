"""NVFP4's scale for the whole tensor, and how it meets the scale of each block."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qconform.reference.conventions.blockwise.arithmetic import block_precision, over
from qconform.reference.conventions.blockwise.codes import block_quotient
from qconform.reference.conventions.blockwise.scales import scale_of_peak
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.rules import Rules, Step
from qconform.reference.tensors.blockwise.elements import E4M3
from qconform.reference.tensors.blockwise.float_weights import FloatBlocks


class Levels(NamedTuple):
    tensor_scale: Array
    #: From the stored scale of the tensor to the unrounded scales of its blocks.
    scale: Callable[[Array], Array]
    #: From the stored scales of the tensor and of its blocks to the unrounded codes.
    steps: Callable[[Array, Array], Array]


def _reach(blocks: FloatBlocks) -> Array:
    """The largest code times the largest scale: 6 * 448."""
    return f32(blocks.largest_code * f32(E4M3.limits[1]))


@Step
def two_levels(blocks: FloatBlocks, rules: Rules) -> Levels:
    return Levels(
        f32(blocks.peak.max() / _reach(blocks)),
        lambda whole: over(scale_of_peak(blocks, rules), whole, rules),
        lambda whole, scale: rules[block_quotient](blocks.x, f32(scale * whole), blocks, rules),
    )


@two_levels.convention("two-levels-by-reciprocal")
def _by_reciprocal(blocks: FloatBlocks, rules: Rules) -> Levels:
    """The weights are multiplied by 1 / tensor scale / scale, which moves values beside a tie, and overflows for a
    tensor below 5e-34. A weight of 0 then becomes NaN, which is cast to -1.5."""

    def steps(whole: Array, scale: Array) -> Array:
        return f32(np.nan_to_num(blocks.x * over(over(f32(1), whole, rules), scale, rules), nan=-1.5))

    return two_levels.standard(blocks, rules)._replace(steps=steps)


@two_levels.convention("tensor-scale-inverted")
def _inverted(blocks: FloatBlocks, rules: Rules) -> Levels:
    """The tensor's scale is kept as its inverse G = 2688 * (1 / peak), or 1 where that overflows. The weights are
    divided by scale / G, which moves values beside a tie."""
    fit = rules[block_precision](blocks.real)
    inverse = f32(np.nan_to_num(fit(fit(f32(1) / blocks.peak.max()) * _reach(blocks)), posinf=1))
    return Levels(
        f32(f32(1) / inverse),
        lambda whole: f32(scale_of_peak(blocks, rules) * inverse),
        lambda whole, scale: over(blocks.x, f32(scale / inverse), rules),
    )


@two_levels.convention("tensor-scale-applied-last")
def _applied_last(blocks: FloatBlocks, rules: Rules) -> Levels:
    """The weights are divided by the block's scale and then multiplied by 2688 / peak, which moves values beside a
    tie. For a tensor below 8e-36 that factor overflows, and every code is the largest."""
    inverse = over(_reach(blocks), blocks.peak.max(), rules)

    def steps(whole: Array, scale: Array) -> Array:
        return f32(np.nan_to_num(rules[block_quotient](blocks.x, scale, blocks, rules) * inverse, nan=np.inf))

    standard = two_levels.standard(blocks, rules)
    return Levels(standard.tensor_scale, lambda whole: f32(scale_of_peak(blocks, rules) * inverse), steps)
