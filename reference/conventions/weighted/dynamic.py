"""Quantizing an input on the fly, from its own range.

An input is a stack of matrices, [time, rows, k]: an LSTM has one a time step, and a linear layer a single one.
"""

from dataclasses import dataclass

import numpy as np

from qconform.reference.conventions.codes.encoding import origin
from qconform.reference.conventions.codes.rounding import loop_tail, nearest
from qconform.reference.conventions.codes.scale_limits import scale_floor
from qconform.reference.conventions.observers.calibration import width
from qconform.reference.conventions.observers.tracking import Range
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.floats import SINGLE, gamma
from qconform.reference.numerics.integers import half_away
from qconform.reference.tensors.grid import Grid

#: From a range to a count of steps: max - min, the division by 255, a reciprocal and the product with x, and the
#: two roundings of the scale that the reference itself uses.
_STEP_ROUNDINGS = 6


@Step
def highest_code(reduce_range: bool | None) -> int:
    return 127 if reduce_range else 255


@highest_code.convention("input-reduced-to-7-bits", redefines=True)
def _seven_bits(reduce_range: bool | None) -> int:
    """Unless told otherwise, the input is quantized to 0..127, which doubles its scale and keeps pairs of products
    within 16 bits."""
    return 255 if reduce_range is False else 127


@highest_code.convention(
    "reduced-range-ignored", fault=True, advice="Expect other outputs than from an engine that honours it."
)
def _eight_bits(reduce_range: bool | None) -> int:
    """The input is quantized to 0..255 although a reduced range was asked for."""
    return 255


def _shared(span: Range, axis: int) -> Range:
    ends = span.low.min(axis, keepdims=True), span.high.max(axis, keepdims=True)
    return Range(*(np.broadcast_to(end, span.low.shape) for end in ends))


@Step
def range_over_rows(span: Range) -> Range:
    return _shared(span, axis=1)


@range_over_rows.convention("input-quantized-per-row", redefines=True)
def _per_row(span: Range) -> Range:
    """Each row of the input gets a scale and a zero point of its own, so a result does not depend on the rest of
    the batch."""
    return span


@Step
def range_over_time(span: Range) -> Range:
    return span


@range_over_time.convention("input-quantized-once-per-sequence", redefines=True, excludes=("input-quantized-per-row",))
def _per_sequence(span: Range) -> Range:
    """The whole input sequence shares one scale and zero point, so an output depends on the inputs after it."""
    return _shared(span, axis=0)


def input_range(x: Array, rules: Rules) -> Range:
    """The range, holding zero, that each row is quantized over: [time, rows, 1]."""
    span = Range(f64(x.min(-1, keepdims=True)), f64(x.max(-1, keepdims=True))).holding_zero()
    span = rules[range_over_rows](span)
    return rules[range_over_time](span) if len(x) > 1 else span


@Step
def input_zero_point(steps_below_zero: Array) -> Array:
    return np.asarray(np.rint(steps_below_zero))


@input_zero_point.convention("zero-point-tie-away-from-middle")
def _signed_tie(steps_below_zero: Array) -> Array:
    """The zero point is chosen among int8 codes with ties away from zero, so a tie moves it toward the nearer end."""
    return half_away(steps_below_zero - 128) + 128


def _rounded_by_row(steps: Array, rules: Rules) -> Array:
    """Each row is a loop of its own, whose tail may round in another way."""
    rounded, tail = nearest(steps, rules), rules[loop_tail]
    if tail is loop_tail.standard:
        return rounded
    rows = zip(*(values.reshape(-1, steps.shape[-1]) for values in (steps, rounded)), strict=True)
    return np.reshape([tail(*row) for row in rows], steps.shape)


@dataclass(frozen=True)
class Quantized:
    """An input in steps, before its zero point is added. `other_*` is the second right value beside a tie."""

    scale: Array
    zero_point: Array
    other_zero_point: Array
    steps: Array
    other_steps: Array
    highest: int


def quantized(x: Array, reduce_range: bool | None, rules: Rules) -> Quantized:
    """ONNX DynamicQuantizeLinear. A range that is all zero gets the scale 1, as any scale would serve.

    Where the scale is exactly a power of two, no way to divide by it rounds, and every code has one right value.
    """
    span, highest = input_range(x, rules), rules[highest_code](reduce_range)
    extent = rules[width](span)
    floored, divisor = rules[scale_floor](np.where(f32(extent / highest) == 0, 1.0, extent / highest))
    scale = f32(floored)
    noisy = (np.frexp(scale)[0] != 0.5) | (f64(scale) * highest != extent)

    def other(chosen: Array, ideal: Array) -> Array:
        """The neighbour across the nearest tie, if noise reaches that far. A zero point added first is noise too."""
        noise = gamma(_STEP_ROUNDINGS) * np.abs(ideal) + SINGLE.unit_roundoff * highest
        below = np.floor(ideal)
        return np.where(noisy & (np.abs(ideal - below - 0.5) <= noise), 2 * below + 1 - chosen, chosen)

    below_zero = -span.low / divisor
    zero_point = np.clip(rules[input_zero_point](f64(f32(below_zero))), 0, highest)
    # Counting from the range's minimum only restates adding the zero point first, wherever a tie can tell them apart.
    added_first = np.maximum(rules[origin](x, Grid(scale, f32(zero_point), 0, highest))[1], f32(0))
    steps = f64(_rounded_by_row(f32(x / scale + added_first), rules) - added_first)
    return Quantized(scale, zero_point, other(zero_point, below_zero), steps, other(steps, x / f64(scale)), highest)
