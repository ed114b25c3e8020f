"""The power of two that the elements of an MX block share. The standard allows other rules than its own."""

import numpy as np

from qconform.reference.conventions.blockwise.arithmetic import block_precision
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.tensors.blockwise.elements import Floats
from qconform.reference.tensors.blockwise.float_weights import FloatBlocks

#: E8M0 holds the exponents from -127 to 127.
LARGEST_EXPONENT = 127


@Step
def logarithm(values: Array) -> Array:
    return f64(np.log2(f64(values)))


@logarithm.convention("log2-rounded-to-float32")
def _rounded(values: Array) -> Array:
    """log2 is rounded to float32 before it is cut to an integer, so a peak beside a power of two counts as on it."""
    return f64(f32(np.log2(f64(values))))


def _above_element(exponent: Array, blocks: FloatBlocks) -> Array:
    return f64(exponent - np.floor(np.log2(blocks.largest_code)))


@Step
def shared_exponent(blocks: FloatBlocks, rules: Rules) -> Array:
    return _above_element(np.floor(rules[logarithm](blocks.peak)), blocks)


@shared_exponent.convention("shared-exponent-rounded-up", redefines=True)
def _ceil(blocks: FloatBlocks, rules: Rules) -> Array:
    """The exponent comes from ceil(log2(peak)), not the floor. Nothing clips, and the top codes go unused."""
    return _above_element(np.ceil(rules[logarithm](blocks.peak)), blocks)


@shared_exponent.convention("shared-exponent-holds-peak", redefines=True)
def _holding(blocks: FloatBlocks, rules: Rules) -> Array:
    """The scale is peak / largest element, rounded up to a power of two: the smallest at which nothing clips."""
    return f64(np.ceil(rules[logarithm](rules[block_precision](blocks.real)(blocks.peak / blocks.largest_code))))


def _of_rounded_peak(blocks: FloatBlocks, mantissa_bits: int) -> Array:
    fraction, exponent = np.frexp(f64(blocks.peak))
    rounded = exponent - 1 + (2 * fraction >= 2 - 2.0 ** -(mantissa_bits + 1))
    return _above_element(np.where(blocks.peak == 0, -np.inf, rounded), blocks)


@shared_exponent.convention("shared-exponent-of-rounded-peak", redefines=True)
def _even(blocks: FloatBlocks, rules: Rules) -> Array:
    """The peak is first rounded to the element's precision: in MXFP4, a significand from 1.75 on doubles the scale."""
    element = blocks.format.element
    return _of_rounded_peak(blocks, element.format.mantissa_bits if isinstance(element, Floats) else element.bits - 2)


@shared_exponent.convention("shared-exponent-of-peak-rounded-as-fp4", redefines=True)
def _even_as_fp4(blocks: FloatBlocks, rules: Rules) -> Array:
    """In MXFP8 too, a significand from 1.75 on doubles the scale, as if the elements had one bit of mantissa."""
    return _of_rounded_peak(blocks, 1) if blocks.format.element.bits == 8 else _even(blocks, rules)


#: The rules that a case can ask for, under torchao's names for them.
EXPONENT_RULES = {
    "floor": shared_exponent.standard,
    "ceil": _ceil,
    "even": _even,
    "rceil": _holding,
}


@Step
def exponent_limits(exponent: Array) -> Array:
    """The scale. That of a block of zeros, whose exponent is -inf, is the smallest."""
    return f32(np.exp2(np.clip(exponent, -LARGEST_EXPONENT, LARGEST_EXPONENT)))


@exponent_limits.convention("zero-block-exponent-is-zero")
def _zero(exponent: Array) -> Array:
    """A block of zeros gets the scale 1, not the smallest."""
    return exponent_limits.standard(np.where(exponent == -np.inf, 0, exponent))


@exponent_limits.convention("shared-exponent-wraps", fault=True, advice="Flush weights below 1e-37 to zero first.")
def _wraps(exponent: Array) -> Array:
    """An exponent below -127 wraps around in its byte, so the tiniest blocks get the largest scales, or NaN."""
    byte = np.where(exponent == -np.inf, 0, (exponent + LARGEST_EXPONENT) % 256)
    return f32(np.where(byte == 255, np.nan, np.exp2(byte - LARGEST_EXPONENT)))


@Step
def shared_scale(scale: Array, blocks: FloatBlocks) -> tuple[Array, Array]:
    """The scale that is stored, and the weights that are then coded."""
    return scale, blocks.x


@shared_scale.convention(
    "extreme-float16-block-vanishes", fault=True, advice="Convert float16 weights to bfloat16 or float32 first."
)
def _extreme_half(scale: Array, blocks: FloatBlocks) -> tuple[Array, Array]:
    """The exponent is read from the bits of the rounded float16 peak. A block below 4.6e-5, or from 57344 on, gets the
    scale 1 and only zeros."""
    if blocks.real.name != "float16":
        return scale, blocks.x
    normal = blocks.real.precision.smallest_normal
    lost = (blocks.peak < 0.75 * normal) | (blocks.peak >= 1.75 * 2**15)
    lifted = np.maximum(scale, f32(np.exp2(_above_element(np.log2(normal), blocks))))
    return np.where(lost, f32(1), lifted), np.where(lost, f32(0), blocks.x)
