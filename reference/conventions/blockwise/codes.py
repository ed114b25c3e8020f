"""From the weights of a block and its scale to its codes."""

from decimal import Decimal

import numpy as np

from qconform.reference.conventions.blockwise.arithmetic import block_precision, over
from qconform.reference.conventions.codes.division import multiply_add
from qconform.reference.conventions.codes.narrow_floats import float8_rounding
from qconform.reference.conventions.codes.rounding import nearest
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.floats import SMALLEST_NORMAL
from qconform.reference.tensors.blockwise.elements import E2M1, FP4, NF4, Codebook, Element, Floats
from qconform.reference.tensors.blockwise.float_weights import FloatBlocks
from qconform.reference.tensors.blockwise.formats import Parts


@Step
def scales_in_use(stored: Parts, unrounded: Parts) -> Parts:
    return stored


@scales_in_use.convention("codes-from-unrounded-scale")
def _unrounded(stored: Parts, unrounded: Parts) -> Parts:
    """The codes are chosen for the scale as it was before it was rounded for storage, not for the one they are read
    with."""
    return stored | unrounded


@Step
def block_divisor(scale: Array) -> Array:
    return scale


@block_divisor.convention("block-divisor-at-least-1e-38")
def _at_least_1e_38(scale: Array) -> Array:
    """A scale below 1e-38 is stored as it is, but the weights are divided by 1e-38, and so come back too small."""
    return np.asarray(np.maximum(scale, f32(1e-38)))


@block_divisor.convention("block-divisor-at-least-smallest-normal")
def _at_least_normal(scale: Array) -> Array:
    """A scale below 2^-126 is stored as it is, but the weights are divided by 2^-126, and so come back too small."""
    return np.asarray(np.maximum(scale, f32(SMALLEST_NORMAL)))


@Step
def overflowed_quotient(steps: Array) -> Array:
    return steps


@overflowed_quotient.convention("infinite-quotient-is-code-zero")
def _infinite_is_zero(steps: Array) -> Array:
    """A quotient that has overflowed is cast to an integer without being clipped, which gives 0."""
    return np.where(np.isfinite(steps), steps, np.zeros_like(steps))


@Step
def block_quotient(x: Array, scale: Array, blocks: FloatBlocks, rules: Rules) -> Array:
    return rules[block_precision](blocks.real)(over(x, scale, rules))


@block_quotient.convention("block-times-reciprocal")
def _reciprocal(x: Array, scale: Array, blocks: FloatBlocks, rules: Rules) -> Array:
    """The weights are multiplied by 1 / scale, not divided, which moves values beside a tie. The reciprocal of a
    subnormal scale can overflow."""
    fit = rules[block_precision](blocks.real)
    return fit(x * fit(over(f32(1), scale, rules)))


@block_quotient.convention("block-times-code-over-peak")
def _code_over_peak(x: Array, scale: Array, blocks: FloatBlocks, rules: Rules) -> Array:
    """The weights are multiplied by largest code * (1 / peak), not divided by the scale, which moves values beside a
    tie."""
    if blocks.largest_code == 1:  # where it would only restate the reciprocal
        return block_quotient.standard(x, scale, blocks, rules)
    return f32(x * (blocks.largest_code * over(f32(1), blocks.peak, rules)))


@Step
def shifted_code(steps: Array, zero_point: Array, blocks: FloatBlocks, rules: Rules) -> Array:
    """An integer code, before it is clipped."""
    return np.asarray(nearest(steps, rules) + zero_point)


@shifted_code.convention("block-zero-point-before-rounding")
def _before(steps: Array, zero_point: Array, blocks: FloatBlocks, rules: Rules) -> Array:
    """The zero point, or the middle code of a symmetric block, is added before rounding. That flips some ties, and
    costs precision beside them."""
    shift = -f32(blocks.format.element.limits[0])
    return np.asarray(nearest(rules[block_precision](blocks.real)(steps + (zero_point + shift)), rules) - shift)


@shifted_code.convention("signed-zero-point-before-rounding")
def _signed_before(steps: Array, zero_point: Array, blocks: FloatBlocks, rules: Rules) -> Array:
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


#: Between the magnitudes of FP4.
_FP4_PIVOTS = f32([0.00260417, 0.0859375, 0.20833333, 0.29166667, 0.4166667, 0.583333, 0.8333333])


@element_rounding.convention("codebook-pivots-as-decimals")
def _decimal_pivots(steps: Array, element: Floats | Codebook, rules: Rules) -> Array:
    """The borders between codes are decimal constants, up to 6 ulps from the midpoints, which moves values beside a
    tie."""
    if element is FP4:
        return f32(np.copysign(FP4.levels[7:][np.searchsorted(_FP4_PIVOTS, np.abs(np.nan_to_num(steps)))], steps))
    if element is not NF4:
        return element_rounding.standard(steps, element, rules)
    # A midpoint that is a tie in float32 goes the way that its shortest decimal leans.
    exact = (f64(NF4.levels[:-1]) + NF4.levels[1:]) / 2
    leaning = [float(Decimal(repr(middle)) - Decimal(middle)) for middle in exact.tolist()]
    pivots = f32(exact + np.sign(leaning) * 2.0**-40)
    return np.asarray(NF4.levels[np.searchsorted(pivots, np.nan_to_num(steps, nan=-1))])


@Step
def element_code(x: Array, scale: Array, element: Floats | Codebook, blocks: FloatBlocks, rules: Rules) -> Array:
    """A code that is no integer."""
    steps = rules[block_quotient](x, rules[block_divisor](scale), blocks, rules)
    return rules[element_rounding](steps, element, rules)


@element_code.convention("first-nearest-element")
def _first_nearest(x: Array, scale: Array, element: Floats | Codebook, blocks: FloatBlocks, rules: Rules) -> Array:
    """The code is the first whose value is at the least float32 distance, so a tie goes toward zero, not to even. Far
    past the largest code all distances round alike, and the code is 0."""
    if element is not E2M1:
        return element_code.standard(x, scale, element, blocks, rules)
    codes, least = np.zeros_like(x), np.abs(x)
    for value in f32(E2M1.codebook.listed[1:8]):
        distance = np.abs(np.abs(x) - value * scale)
        codes, least = np.where(distance < least, value, codes), np.fmin(distance, least)
    return f32(np.copysign(codes, x) + f32(0))


@element_code.convention("nf4-table-of-four-digits")
def _four_digits(x: Array, scale: Array, element: Floats | Codebook, blocks: FloatBlocks, rules: Rules) -> Array:
    """NF4's values are written with four decimals and kept in the weights' type, in which the nearest is looked for."""
    if element is not NF4:
        return element_code.standard(x, scale, element, blocks, rules)
    fit, table = blocks.real.nearest, blocks.real.nearest(f64(NF4.levels).round(4))
    distances = fit(np.abs(fit(over(x, scale, rules))[..., None] - table))
    return np.asarray(table[distances.argmin(-1)])


@Step
def ggml_code(x: Array, scale: Array, element: Element, rules: Rules) -> Array:
    """Before it is clipped. Q8_0 rounds ties away from zero; the others add a half to the unsigned code and cut."""
    reciprocal, lowest = over(f32(1), scale, rules), f32(element.limits[0])
    if element.bits == 8:
        steps = x * reciprocal
        return f32(np.trunc(steps + np.copysign(np.nextafter(f32(0.5), f32(0)), steps)))
    return f32(np.trunc(rules[multiply_add](x, reciprocal, f32(0.5) - lowest)) + lowest)


@ggml_code.convention("gguf-codes-rounded-to-nearest")
def _to_nearest(x: Array, scale: Array, element: Element, rules: Rules) -> Array:
    """x / scale goes through an ordinary rounding, with ties to even, in place of ggml's own."""
    return nearest(x * over(f32(1), scale, rules), rules)
