"""From the weights of a block and its scale to its codes."""

import numpy as np

from qconform.reference.conventions.block_arithmetic import block_precision, over
from qconform.reference.conventions.encoding import multiply_add
from qconform.reference.conventions.narrow_floats import float8_rounding
from qconform.reference.conventions.rounding import nearest
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.tensors.block_formats import Parts
from qconform.reference.tensors.elements import Codebook, Element, Floats
from qconform.reference.tensors.weight_blocks import WeightBlocks


@Step
def scales_in_use(stored: Parts, unrounded: Parts) -> Parts:
    return stored


@scales_in_use.convention("codes-from-unrounded-scale")
def _unrounded(stored: Parts, unrounded: Parts) -> Parts:
    """The codes are chosen for the scale as it was before it was rounded for storage, not for the one they are read
    with."""
    return stored | unrounded


@Step
def block_quotient(x: Array, scale: Array, blocks: WeightBlocks, rules: Rules) -> Array:
    return rules[block_precision](blocks.real)(over(x, scale, rules))


@block_quotient.convention("block-times-reciprocal")
def _reciprocal(x: Array, scale: Array, blocks: WeightBlocks, rules: Rules) -> Array:
    """The weights are multiplied by 1 / scale, not divided, which moves values beside a tie. The reciprocal of a
    subnormal scale can overflow."""
    fit = rules[block_precision](blocks.real)
    return fit(x * fit(over(f32(1), scale, rules)))


@block_quotient.convention("block-times-code-over-peak")
def _code_over_peak(x: Array, scale: Array, blocks: WeightBlocks, rules: Rules) -> Array:
    """The weights are multiplied by largest code * (1 / peak), not divided by the scale, which moves values beside a
    tie."""
    return f32(x * (blocks.largest_code * over(f32(1), blocks.peak, rules)))


@Step
def shifted_code(steps: Array, zero_point: Array, blocks: WeightBlocks, rules: Rules) -> Array:
    """An integer code, before it is clipped."""
    return np.asarray(nearest(steps, rules) + zero_point)


@shifted_code.convention("block-zero-point-before-rounding")
def _before(steps: Array, zero_point: Array, blocks: WeightBlocks, rules: Rules) -> Array:
    """The zero point, or the middle code of a symmetric block, is added before rounding. That flips some ties, and
    costs precision beside them."""
    shift = -f32(blocks.format.element.limits[0])
    return np.asarray(nearest(rules[block_precision](blocks.real)(steps + (zero_point + shift)), rules) - shift)


@shifted_code.convention("signed-zero-point-before-rounding")
def _signed_before(steps: Array, zero_point: Array, blocks: WeightBlocks, rules: Rules) -> Array:
    """The zero point is added before rounding, as a signed code. An odd one flips ties."""
    shift = f32(sum(blocks.format.element.limits) + 1) / f32(2)
    return np.asarray(nearest(rules[block_precision](blocks.real)(steps + (zero_point - shift)), rules) + shift)


@Step
def element_rounding(steps: Array, element: Floats | Codebook, rules: Rules) -> Array:
    if isinstance(element, Floats):
        return rules[float8_rounding](np.clip(f32(steps), *element.limits), element.format)
    # On a scale of places in the list, a midpoint lies just below a half, so that it goes to the lower value.
    marks = np.sort(np.concatenate([element.levels, element.midpoints]))
    places = np.interp(np.nan_to_num(steps), f64(marks), np.arange(len(marks)) / 2) - 2.0**-40
    return np.asarray(element.levels.take(nearest(places, rules).astype(int), mode="clip"))


@element_rounding.convention("first-nearest-element")
def _first_nearest(steps: Array, element: Floats | Codebook, rules: Rules) -> Array:
    """The code is the first of those at the least float32 distance, so a tie goes toward zero, not to even. Far past
    the largest code all distances round alike, and the code is 0."""
    listed = f32((element.codebook if isinstance(element, Floats) else element).listed)
    codes, least = np.full_like(f32(steps), listed[0]), np.abs(f32(steps) - listed[0])
    for value in listed[1:]:
        distance = np.abs(f32(steps) - value)
        codes, least = np.where(distance < least, value, codes), np.fmin(distance, least)
    return codes


@Step
def ggml_code(x: Array, scale: Array, element: Element, rules: Rules) -> Array:
    """Before it is clipped. Q8_0 rounds ties away from zero; the others add a half to the unsigned code and cut."""
    reciprocal, lowest = over(f32(1), scale, rules), f32(element.limits[0])
    if element.bits == 8:
        steps = x * reciprocal
        return f32(np.trunc(steps + np.copysign(np.nextafter(f32(0.5), f32(0)), steps)))
    return f32(np.trunc(rules[multiply_add](x, reciprocal, f32(0.5) - lowest)) + lowest)


@ggml_code.convention("gguf-codes-rounded-to-nearest")
def rounded_to_nearest(x: Array, scale: Array, element: Element, rules: Rules) -> Array:
    """x / scale goes through an ordinary rounding, with ties to even, in place of ggml's own."""
    return nearest(x * over(f32(1), scale, rules), rules)
