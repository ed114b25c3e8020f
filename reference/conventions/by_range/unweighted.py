"""Ops without weights whose quantizer is given a real range, into which an optimizer folds the scales before it."""

from dataclasses import replace

import numpy as np

from qconform.reference.conventions.codes.division import Divider
from qconform.reference.conventions.codes.encoding import quantizer, real_value, unclipped_codes
from qconform.reference.conventions.functions.activation import sloping
from qconform.reference.conventions.kernels.floating import clamped, kernel_quantizer
from qconform.reference.conventions.kernels.rescaling import rescaling
from qconform.reference.conventions.unweighted.averaging import Mean, averaging
from qconform.reference.conventions.unweighted.binary import addition, multiplication
from qconform.reference.conventions.unweighted.differences import subtraction
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import STANDARD, Rules, Step
from qconform.reference.numerics.floats import fma
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.loops import Loop
from qconform.reference.tensors.kernels.operands import Operand
from qconform.reference.tensors.kernels.ranges import Ends

_COUNTED = (
    "The quantizer is given the ends of its range, and rounds x * f - min * f with f = steps / (max - min). Where a "
    "tie goes then depends on the zero point, and values beside one move."
)
_ONLY_SCALED = " A symmetric int8 range is only multiplied by f."


def _unclamped(codes: Array, x: Array, grid: Grid) -> Array:
    """The range's formula clamps, but this step's callers mask the gradient by the codes that lie past an end."""
    plain = unclipped_codes(x, grid, STANDARD)
    return f32(np.where(np.clip(plain, grid.qmin, grid.qmax) == codes, plain, codes))


@quantizer.convention("steps-counted-from-range-end", description=_COUNTED)
def _counted(x: Array, grid: Grid, rules: Rules, divide: Divider) -> Array:
    return _unclamped(Ends(grid.low, grid.high, grid.qmin, grid.qmax).counted(x), x, grid)


@quantizer.convention("quantized-by-range", description=_COUNTED + _ONLY_SCALED)
def _by_range(x: Array, grid: Grid, rules: Rules, divide: Divider) -> Array:
    return _unclamped(Ends(grid.low, grid.high, grid.qmin, grid.qmax).codes(x), x, grid)


@quantizer.convention(
    "unit-grid-only-cast", fault=True, advice="Give 16-bit codes another scale than 1, or a zero point."
)
def _only_cast(x: Array, grid: Grid, rules: Rules, divide: Divider) -> Array:
    """With scale 1 and zero point 0, a 16-bit quantizer is dropped and only its cast is left, which cuts the fraction
    off and wraps around."""
    if grid.qmax < 2**15 - 1 or np.any(grid.scale != 1) or np.any(grid.zero_point):
        return quantizer.standard(x, grid, rules, divide)
    whole = np.where(np.abs(x) < 2.0**31, np.trunc(f64(x)), 0)
    return f32((whole - grid.qmin) % 2**16 + grid.qmin)


@real_value.convention("zero-point-scaled-apart")
def _scaled_apart(codes: Array, grid: Grid, rules: Rules) -> Array:
    """A value is code * scale - zero_point * scale, with the second product rounded beforehand, so even zero can be
    slightly off."""
    return fma(codes, grid.scale, f32(-grid.zero_point * grid.scale))


@real_value.convention("values-counted-from-range-end")
def _from_range_end(codes: Array, grid: Grid, rules: Rules) -> Array:
    """Without a zero point, a value is min + steps * (max - min) / all steps in one fused multiply-add, so even zero
    can be slightly off."""
    if np.any(grid.zero_point):
        return real_value.standard(codes, grid, rules)
    return fma(codes - f32(grid.qmin), f32((grid.high - grid.low) / grid.steps), grid.low)


@kernel_quantizer.convention("result-quantized-by-range", description=_COUNTED + _ONLY_SCALED)
def _result_by_range(values: Array, grid: Grid, rules: Rules, loop: Loop | None) -> Array:
    return Ends.of(grid).codes(values)


@kernel_quantizer.convention("result-quantized-by-fused-range")
def _result_by_fused_range(values: Array, grid: Grid, rules: Rules, loop: Loop | None) -> Array:
    """The quantizer is given the ends of its range, and rounds one fused multiply-add that counts the steps from the
    lower end. Where a tie goes then depends on the zero point, and values beside one move."""
    return fused_codes(values, Ends.of(grid))


def fused_codes(values: Array, ends: Ends, offset: Array | float = 0) -> Array:
    """The codes of `values + offset`, where the offset is folded into the shift."""
    return f32(np.rint(fma(values, ends.factor, f32(ends.shift + f32(offset) * ends.factor))) + ends.qmin)


@rescaling.convention("scale-folded-into-range")
def _rescaled(x: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """The ends of the output's range are divided by the input's scale, and the code is quantized by that range in
    float32. Where a tie goes then depends on the zero point, and values beside one move."""
    return clamped(Ends.of(grid).over(x.scale).codes(x.steps), grid, rules)


def _is_one_a_channel(x: Operand) -> bool:
    return all(size == 1 for size in x.codes.shape[min(x.codes.ndim - 1, 2) :])


def _carrier_first(a: Operand, b: Operand) -> tuple[Operand, Operand]:
    """The operand that takes on both scales is the first, unless only the second is broadcast over an image."""
    return (b, a) if _is_one_a_channel(b) and not _is_one_a_channel(a) else (a, b)


@addition.convention("added-on-one-scale-then-range")
def _added(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """One operand takes both zero points and the ratio of the scales, and is added to the other's stored code in
    float32. The sum is quantized by a range, which moves ties and values beside them."""
    return _sum_by_range(a, b, grid, rules)


def _sum_by_range(a: Operand, b: Operand, grid: Grid, rules: Rules) -> Array:
    carrier, other = _carrier_first(a, b)
    steps = f32(carrier.codes) - (carrier.zero_point + other.scale * other.zero_point / carrier.scale)
    total, ends = fma(steps, f32(carrier.scale / other.scale), f32(other.codes)), Ends.of(grid)
    # The negative scale of what is subtracted cannot be folded into a range.
    codes = ends.over(other.scale).codes(total) if other.scale > 0 else ends.codes(f32(total * other.scale))
    return clamped(codes, grid, rules)


@subtraction.convention("subtracted-on-one-scale-then-range")
def _subtracted(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """One operand takes both zero points and the ratio of the scales, and the difference from the other's stored code
    is taken in float32. That is quantized by a range, which moves ties and values beside them."""
    return _sum_by_range(a, replace(b, scale=-b.scale), grid, rules)


@multiplication.convention("multiplied-on-one-scale-then-range")
def _multiplied(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """One operand is scaled by the product of both scales, unless the other has a zero point: then each is
    dequantized. The float32 product is quantized by a range, which moves ties and values beside them."""
    carrier, other = _carrier_first(a, b)
    scales = (carrier.scale, other.scale) if other.zero_point else (carrier.scale * other.scale, f32(1))
    return clamped(Ends.of(grid).codes(f32(carrier.steps * scales[0] * (other.steps * scales[1]))), grid, rules)


@sloping.convention("sloped-then-range")
def _sloped(x: Operand, slope: Operand, grid: Grid, rules: Rules) -> Array:
    """Negative values are multiplied by the slope in float32, and quantized by a range, into which the scale of 8-bit
    codes without a zero point is folded. That moves ties and values beside them."""
    folded = x.codes.itemsize == 1 and not x.zero_point
    values, ends = (x.steps, Ends.of(grid).over(x.scale)) if folded else (f32(x.steps * x.scale), Ends.of(grid))
    return clamped(ends.codes(np.where(values < 0, values * f32(slope.steps * slope.scale), values)), grid, rules)


@Step
def stored_mean(sums: Array, counts: Array) -> Array:
    return f32(sums / counts)


@stored_mean.convention("mean-by-reciprocal-count")
def _by_reciprocal(sums: Array, counts: Array) -> Array:
    """The sum is multiplied by 1 / count in float32, which moves values beside a tie."""
    return f32(sums * (f32(1) / counts))


@averaging.convention("stored-mean-then-range")
def _mean_by_range(mean: Mean, grid: Grid, rules: Rules) -> Array:
    """The float32 mean of the stored codes is quantized by a range, into which the input's scale and zero point are
    folded. Where a tie goes then depends on the zero points, and values beside one move."""
    stored, ends = (
        rules[stored_mean](f32(mean.sums + mean.stored_offset), f32(mean.counts)),
        Ends.of(grid).over(mean.scale),
    )
    if np.any(mean.terms != mean.counts):  # a sum, whose zero point has moved the ends themselves
        return clamped(fused_codes(stored, ends.moved(f32(mean.stored_offset))), grid, rules)
    if mean.sums.ndim <= 2:  # the quantizer of a matrix's mean runs on its own
        return clamped(ends.counted(stored - mean.zero_point), grid, rules)
    return clamped(fused_codes(stored, ends, -mean.zero_point), grid, rules)
