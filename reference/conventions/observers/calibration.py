"""From an observed range to a scale and a zero point."""

from dataclasses import dataclass, replace

import numpy as np

from qconform.reference.conventions.codes.rounding import nearest
from qconform.reference.conventions.codes.scale_limits import scale_floor
from qconform.reference.conventions.observers.tracking import Range
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, Interval, Outputs
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.floats import SMALLEST_SUBNORMAL, gamma


@dataclass(frozen=True)
class Scheme:
    qmin: int
    qmax: int
    symmetric: bool

    @property
    def steps(self) -> int:
        return self.qmax - self.qmin

    @property
    def middle(self) -> int:
        """The zero point of a symmetric grid: 0 for int8, 128 for uint8."""
        return (self.qmin + self.qmax + 1) // 2


@Step
def range_read(observed: Range, first_read: Array) -> Range:
    """The range that the parameters after each batch are computed from."""
    return observed


@range_read.convention(
    "parameters-frozen-at-first-read", fault=True, advice="Read the scale only once, after the last batch."
)
def _frozen(observed: Range, first_read: Array) -> Range:
    """The scale is computed when it is first read and never again, though the range goes on moving."""
    return Range(*(end[first_read] for end in observed))


@Step
def is_symmetric(span: Range, scheme: Scheme) -> Array:
    return np.full(span.low.shape, scheme.symmetric)


@is_symmetric.convention(
    "one-sided-range-turns-affine", fault=True, advice="Use the unfused observer for one-sided data."
)
def _two_sided_only(span: Range, scheme: Scheme) -> Array:
    """A symmetric observer that has seen one sign only chooses affine parameters, with a zero point."""
    return np.asarray(scheme.symmetric & (span.low < 0) & (span.high > 0))


@is_symmetric.convention("symmetric-range-treated-as-affine", redefines=True)
def _never(span: Range, scheme: Scheme) -> Array:
    """Symmetry shapes the tracked range only; the scale and zero point follow from it as for any range."""
    return np.zeros(span.low.shape, bool)


@Step
def symmetric_scale(span: Range, scheme: Scheme) -> Array:
    return f64(np.maximum(-span.low, span.high) / (scheme.qmax - scheme.middle))


@symmetric_scale.convention("symmetric-scale-over-half-the-steps", redefines=True)
def _half_the_steps(span: Range, scheme: Scheme) -> Array:
    """The largest magnitude is divided by half the steps (127.5 for int8), not by the largest code (127)."""
    return f64(np.maximum(-span.low, span.high) / (scheme.steps / 2))


@symmetric_scale.convention("symmetric-scale-fits-each-side", redefines=True)
def _each_side(span: Range, scheme: Scheme) -> Array:
    """The scale is the larger of -min / 128 and max / 127 (for int8), so the extra negative code is used."""
    below, above = scheme.middle - scheme.qmin, scheme.qmax - scheme.middle
    return f64(np.maximum(-span.low / below, span.high / above))


@symmetric_scale.convention("symmetric-scale-assumes-extra-code", redefines=True)
def _extra_code(span: Range, scheme: Scheme) -> Array:
    """The range is stretched to -128 : 127 (for int8) and spread over the steps, also on a narrow grid that
    has no code -128."""
    below, above = scheme.steps // 2 + 1, scheme.steps // 2
    return f64(np.maximum(-span.low / below, span.high / above) * (below + above) / scheme.steps)


@Step
def width(span: Range) -> Array:
    return f64(span.high - span.low)


@width.convention("range-width-overflows", fault=True, advice="Keep max - min below 3.4e38.")
def _float32_width(span: Range) -> Array:
    """max - min is taken in float32 and overflows, so a finite range gets an infinite scale."""
    return f64(f32(span.high - span.low))


@Step
def symmetric_zero_point(scheme: Scheme) -> int:
    return scheme.middle


@symmetric_zero_point.convention("unsigned-middle-rounds-down", redefines=True)
def _lower_middle(scheme: Scheme) -> int:
    """The zero point of a symmetric unsigned grid is the lower middle code: 127, not 128."""
    return (scheme.qmin + scheme.qmax) // 2 if scheme.qmin >= 0 else scheme.middle


@Step
def affine_zero_point(steps_below_zero: Array, qmin: int, rules: Rules) -> Array:
    return nearest(qmin + steps_below_zero, rules)


@affine_zero_point.convention("zero-point-rounded-before-qmin")
def _round_first(steps_below_zero: Array, qmin: int, rules: Rules) -> Array:
    """-min / scale is rounded before qmin is added, so ties can fall the other way when qmin is not 0."""
    return qmin + nearest(steps_below_zero, rules)


@Step
def forward_scale(scale: Expected, scheme: Scheme) -> Expected:
    """The scale of the forward pass, as its output for the largest code shows it."""
    return scale


@forward_scale.convention("largest-code-overflows", fault=True, advice="Keep magnitudes below 2.6e36.")
def _overflowing(scale: Expected, scheme: Scheme) -> Expected:
    """The forward pass multiplies a code by the threshold before it divides by the largest code, so a finite
    threshold near the end of float32 gives infinite outputs."""
    top = f32(scheme.qmax - scheme.middle)
    value = f32(np.where(np.isinf(scale.value * top * top), np.inf, scale.value))
    return replace(scale, centres=(value, *scale.centres[1:]))


@Step
def reporting_rules(forward: Rules) -> Rules:
    """The arithmetic of the parameters reported for conversion, given that of the forward pass."""
    return forward


@reporting_rules.convention(
    "reported-parameters-differ-from-forward",
    fault=True,
    advice="Train with an observer that is separate from its fake quantizer, at least for the last updates.",
)
def _other_formulas(forward: Rules) -> Rules:
    """The model trains on one grid and is converted to another. The reported one divides a symmetric range by
    half the steps, has 127 as its unsigned middle, rounds the zero point before adding qmin, works in float32
    and keeps the scale above 1.19e-07. The forward pass has formulas of its own."""
    return Rules.named(
        "symmetric-scale-over-half-the-steps",
        "unsigned-middle-rounds-down",
        "zero-point-rounded-before-qmin",
        "range-width-overflows",
        "scale-at-least-epsilon",
    )


def choose_parameters(observed: Range, error: Range, scheme: Scheme, rules: Rules) -> Outputs:
    """The scale and zero point for a range whose ends are known to within `error`.

    Affine: ONNX DynamicQuantizeLinear. Symmetric: the largest magnitude gets the largest code. A range that
    is all zero or not finite has no defined parameters.
    """
    span = observed.holding_zero()
    symmetric = rules[is_symmetric](span, scheme)
    ideal = rules[width](span) / scheme.steps
    if symmetric.any():
        ideal = np.where(symmetric, rules[symmetric_scale](span, scheme), ideal)
    scale, divisor = rules[scale_floor](ideal)
    spread = span.high - span.low
    undefined = ~np.isfinite(spread) | (f32(spread / scheme.steps) == 0)

    inherited = (error.low + error.high) / np.where(symmetric, np.maximum(-span.low, span.high), spread)
    relative = np.nan_to_num(inherited) + gamma(6)
    below_zero = np.nan_to_num(-span.low / divisor)
    nothing_rounds = (inherited == 0) & (f32(scale) * f64(scheme.steps) == spread)
    noise = np.where(nothing_rounds, 0, below_zero * relative + np.nan_to_num(error.low / scale))

    def zero_point(steps: Array) -> Array:
        affine = rules[affine_zero_point](steps, scheme.qmin, rules)
        chosen = np.where(symmetric, rules[symmetric_zero_point](scheme), affine)
        return np.asarray(np.clip(chosen, scheme.qmin, scheme.qmax), np.int32)

    zero_points = Interval.through(zero_point, below_zero, noise)
    # A convention can leave no usable scale. The grid is then meaningless, and may well read as NaN.
    broken = (scale == 0) | ~np.isfinite(scale)
    return {
        "scale": Expected.within(
            f32(scale),
            scale * relative + SMALLEST_SUBNORMAL,
            "the error of the range, and 6 float32 roundings from the range to a scale and back",
            unjudged=undefined,
        ).or_else(np.where(broken, np.nan, f32(scale))),
        "zero_point": Expected.within(
            zero_points.centre,
            np.where(np.isnan(scale), 2.0**32, 0.0),  # whatever NaN becomes as an integer
            "within the scale's error of a tie, either neighbour is right",
            unjudged=undefined,
        ).or_else(np.where(broken, np.nan, zero_points.far_end)),
    }
