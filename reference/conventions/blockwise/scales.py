"""Choosing the scale of a block, with its zero point or offset."""

from collections.abc import Callable

import numpy as np

from qconform.reference.conventions.blockwise.arithmetic import block_precision, over
from qconform.reference.conventions.codes.rounding import nearest
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.tensors.blockwise.elements import E4M3, Integers
from qconform.reference.tensors.blockwise.float_weights import FloatBlocks
from qconform.reference.tensors.formats import Format


@Step
def symmetric_scale(blocks: FloatBlocks) -> Array:
    """Of integer codes, in float64."""
    return f64(blocks.peak) / blocks.largest_code


@symmetric_scale.convention("block-peak-at-half-range", redefines=True)
def _half_range(blocks: FloatBlocks) -> Array:
    """The scale is the peak over half the range of codes, 7.5 for int4 and not 7. The peak itself lies on a tie."""
    return f64(blocks.peak) / (blocks.largest_code + 0.5)


@symmetric_scale.convention("block-peak-at-lowest-code", redefines=True)
def _signed(blocks: FloatBlocks) -> Array:
    """The peak gets the lowest code, -8 for int4, so the scale is negative where the peak is positive."""
    return f64(f64(np.where(blocks.high > -blocks.low, blocks.high, blocks.low)) / -(blocks.largest_code + 1))


@Step
def block_ends(blocks: FloatBlocks) -> tuple[Array, Array]:
    return np.minimum(blocks.low, f32(0)), np.maximum(blocks.high, f32(0))


@block_ends.convention("block-range-without-zero", fault=True, advice="Use the library's default quantizer.")
def _without_zero(blocks: FloatBlocks) -> tuple[Array, Array]:
    """The range is not widened to hold 0, though the zero point is clipped to a code. A block of one sign is cut off
    at its own width: weights from 1.0 to 1.1 all become 0.1."""
    return blocks.low, blocks.high


@Step
def block_width(low: Array, high: Array, real: Format) -> Array:
    return f64(high) - f64(low)


@block_width.convention("block-width-in-float32")
def _width_in_float32(low: Array, high: Array, real: Format) -> Array:
    """max - min is rounded to float32, where it can overflow."""
    return f64(f32(high - low))


@block_width.convention("block-width-in-weights-type", advice="Convert float16 weights to float32 before quantizing.")
def _width_in_own_type(low: Array, high: Array, real: Format) -> Array:
    """max - min is rounded to the weights' own type, where it can overflow: in float16, from ±32768 on."""
    return f64(real.nearest(high - low))


@Step
def scale_guard(scale: Array, blocks: FloatBlocks) -> Array:
    return scale


def _register_floor(name: str, floor: Callable[[Format], float], words: str) -> None:
    @scale_guard.convention(
        f"block-scale-at-least-{name}",
        description=f"No scale is below {words}, so smaller weights lose precision or vanish.",
    )
    def _floored(scale: Array, blocks: FloatBlocks) -> Array:
        return np.asarray(np.maximum(scale, f32(floor(blocks.real))))


_register_floor("1e-7", lambda real: 1e-7, "1e-7")
_register_floor("epsilon", lambda real: 2.0**-23, "the epsilon of float32, 1.2e-7")
_register_floor("smallest-normal", lambda real: real.precision.smallest_normal, "the smallest normal weight")
_register_floor(
    "normal-e4m3", lambda real: 2.0**-6, "2^-6, the smallest normal E4M3, though the type goes down to 2^-9"
)


@scale_guard.convention("zero-block-scale-is-one")
def _one(scale: Array, blocks: FloatBlocks) -> Array:
    """A block with no range gets the scale 1, not 0."""
    return np.where(scale == 0, np.ones_like(scale), scale)


@scale_guard.convention("zero-block-scale-is-epsilon")
def _epsilon(scale: Array, blocks: FloatBlocks) -> Array:
    """A scale that would be stored as 0 becomes the epsilon of its type: 0.125 for E4M3."""
    kind = E4M3.format if blocks.format.scales["scale"] is E4M3 else blocks.real
    return np.where(kind.nearest(scale) == 0, f32(2.0**-kind.mantissa_bits), scale)


def scale_of_width(low: Array, high: Array, blocks: FloatBlocks, rules: Rules) -> Array:
    width = rules[block_width](low, high, blocks.real)
    return rules[scale_guard](rules[block_precision](blocks.real)(width / blocks.largest_code), blocks)


@Step
def block_zero_point(blocks: FloatBlocks, scale: Array, unrounded: Array, rules: Rules) -> Array:
    """Before it is clipped. `scale` is what the codes are computed with."""
    return nearest(rules[block_precision](blocks.real)(over(-rules[block_ends](blocks)[0], scale, rules)), rules)


@block_zero_point.convention("block-zero-point-from-unrounded-scale")
def _from_unrounded(blocks: FloatBlocks, scale: Array, unrounded: Array, rules: Rules) -> Array:
    """The zero point comes from the scale before that is rounded to float16 or bfloat16."""
    return block_zero_point.standard(blocks, unrounded, unrounded, rules)


@block_zero_point.convention("block-zero-point-among-signed-codes")
def _among_signed(blocks: FloatBlocks, scale: Array, unrounded: Array, rules: Rules) -> Array:
    """The zero point is lowest code - min / scale, rounded as a signed code. A block of zeros gets the middle code."""
    fit, (low, high) = rules[block_precision](blocks.real), rules[block_ends](blocks)
    middle = (blocks.largest_code + f32(1)) / f32(2)
    unguarded = fit(rules[block_width](low, high, blocks.real) / blocks.largest_code)
    return np.asarray(np.nan_to_num(nearest(fit(-middle - fit(low / unguarded)), rules)) + middle)


@Step
def scale_and_offset(blocks: FloatBlocks, rules: Rules) -> tuple[Array, Array]:
    return scale_of_width(blocks.low, blocks.high, blocks, rules), blocks.low


@scale_and_offset.convention("offset-at-peak-with-exact-zero", redefines=True)
def _at_peak(blocks: FloatBlocks, rules: Rules) -> tuple[Array, Array]:
    """The offset is the end of the larger magnitude, with a negative scale if that is the top. The scale is then
    stretched so that 0 is a whole number of steps away, which can clip the other end."""
    from_low = np.abs(blocks.low) > np.abs(blocks.high)
    scale = scale_of_width(blocks.low, blocks.high, blocks, rules) * np.where(from_low, f32(1), f32(-1))
    end = np.where(from_low, blocks.low, blocks.high)
    steps = np.rint(end / scale)
    return np.where(np.abs(steps) > 0, end / steps, scale), np.where(steps == 0, f32(0), end)


@scale_and_offset.convention("offset-by-way-of-middle")
def _by_middle(blocks: FloatBlocks, rules: Rules) -> tuple[Array, Array]:
    """What is stored is the value of the middle code, so the offset is rounded twice on its way back."""
    fit, scale = rules[block_precision](blocks.real), scale_of_width(blocks.low, blocks.high, blocks, rules)
    half = fit(scale * ((blocks.largest_code + f32(1)) / f32(2)))
    return scale, fit(fit(blocks.low + half) - half)


def scale_of_peak(blocks: FloatBlocks, rules: Rules) -> Array:
    is_integer = isinstance(blocks.format.element, Integers)
    scale = rules[symmetric_scale](blocks) if is_integer else f64(blocks.peak) / blocks.largest_code
    return rules[block_precision](blocks.real)(scale)
