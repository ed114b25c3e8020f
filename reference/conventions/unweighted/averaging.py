"""The mean of a window of codes."""

from dataclasses import dataclass

import numpy as np

from qconform.reference.conventions.codes.division import multiply_add, scale_and_shift
from qconform.reference.conventions.codes.encoding import origin
from qconform.reference.conventions.codes.rounding import nearest
from qconform.reference.conventions.kernels.floating import clamped, nearest_in_runs, quantized, scalar_tail
from qconform.reference.conventions.kernels.requantization import multiply_twice_rounded
from qconform.reference.conventions.weighted.layer import unsigned_output
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.cascade import cascade_sum
from qconform.reference.numerics.exact import exact_steps
from qconform.reference.numerics.fixed_point import high_product, i64, split_multiplier
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.loops import Loop

_UP_THEN_AWAY = Rules.named("ties-toward-positive", "tail-of-16-ties-away")


@dataclass(frozen=True)
class Counts:
    """The elements of each window: those in the image, those in the padded image, and all."""

    inside: Array
    padded: Array
    whole: int


@Step
def divisor(counts: Counts, count_padding: bool) -> Array:
    return counts.padded if count_padding else counts.inside


@divisor.convention("padding-always-counted", fault=True, advice="Count the padding in the float model too.")
def _always(counts: Counts, count_padding: bool) -> Array:
    """Padding counts toward the mean although it was asked not to, which pulls the border toward zero."""
    return counts.padded


@divisor.convention("overhang-counted", fault=True, advice="Pad the image so that ceil_mode adds no window.")
def _overhang(counts: Counts, count_padding: bool) -> Array:
    """Where padding counts, so does the part of a last window that hangs over the padded image."""
    return np.full_like(counts.padded, counts.whole) if count_padding else counts.inside


@divisor.convention(
    "overhang-counted-with-padding", fault=True, advice="Pad the image so that ceil_mode adds no window."
)
def _overhang_if_padded(counts: Counts, count_padding: bool) -> Array:
    """Where there is padding and it counts, so does the part of a last window that hangs over the padded image."""
    return _overhang(counts, count_padding and bool(np.any(counts.padded != counts.inside)))


@Step
def padding_steps(zero_point: Array) -> float:
    """What a pixel of the padding adds to a window's sum, where padding counts."""
    return 0


@padding_steps.convention("padding-is-code-zero", fault=True, advice="Pad in a layer of its own, or use no zero point.")
def _code_zero(zero_point: Array) -> float:
    """Padding that counts toward the mean holds the code 0, and not the zero point, so the border is far too low."""
    return -float(zero_point)


@dataclass(frozen=True)
class Mean:
    """The real values `sums * scale / counts`. `zero_point` is the one that was taken off each code."""

    sums: Array
    counts: Array
    scale: Array
    zero_point: Array
    #: How a kernel walks the sums: along the channels.
    loop: Loop
    #: How many codes each sum has: `counts`, unless the op is a plain sum.
    terms: Array

    @property
    def stored_offset(self) -> Array:
        """What the zero point adds to a sum of the stored codes."""
        return f64(f64(self.zero_point) * self.terms)

    def steps(self, grid: Grid) -> Array:
        return exact_steps(self.sums, self.scale, f64(grid.scale) * self.counts)


@Step
def averaging(mean: Mean, grid: Grid, rules: Rules) -> Array:
    return clamped(nearest(mean.steps(grid), rules) + grid.zero_point, grid, rules)


@averaging.convention("mean-of-stored-codes")
def _of_codes(mean: Mean, grid: Grid, rules: Rules) -> Array:
    """The mean is rounded with the zero point in it, so where a tie goes depends on the zero point."""
    return clamped(nearest(mean.steps(grid) + f64(grid.zero_point), rules), grid, rules)


@averaging.convention("mean-of-stored-codes-truncated")
def _truncated(mean: Mean, grid: Grid, rules: Rules) -> Array:
    """The sum of the stored codes is divided as an integer, which cuts the fraction off. The mean is up to a step
    too near code 0, and half a step on average."""
    steps = f64(mean.sums) * f64(mean.scale) / (f64(grid.scale) * mean.counts)
    return clamped(np.trunc(steps + f64(grid.zero_point)), grid, rules)


@averaging.convention("stored-codes-times-reciprocal-count", excludes=("ties-away-from-zero",))
def _times_reciprocal(mean: Mean, grid: Grid, rules: Rules) -> Array:
    """The sum of the stored codes is multiplied by 1 / count in float32 and rounded with the zero point in it, so an
    odd zero point flips ties, and an inexact reciprocal moves them."""
    stored = f32(f32(mean.sums + mean.stored_offset) * (f32(1) / f32(mean.counts)))
    steps = (f64(stored) - mean.stored_offset / mean.counts) * (f64(mean.scale) / f64(grid.scale))
    return clamped(nearest(steps + f64(grid.zero_point), rules), grid, rules)


@Step
def mean_multiplier(mean: Mean, grid: Grid) -> Array:
    return f32(mean.scale / grid.scale / f32(mean.counts))


@mean_multiplier.convention("count-multiplied-into-scale")
def _count_in_scale(mean: Mean, grid: Grid) -> Array:
    """The multiplier is x_scale / (y_scale * count) in float32, which can move it by an ulp."""
    return f32(mean.scale / (grid.scale * f32(mean.counts)))


@averaging.convention("mean-with-folded-offset")
def _with_offset(mean: Mean, grid: Grid, rules: Rules) -> Array:
    """The sum of the stored codes is multiplied by x_scale / y_scale * (1 / count) in float32, and added to one float32
    that holds both zero points, so an odd output zero point flips ties and large ones cost precision."""
    shift = rules[unsigned_output](grid) if grid.qmax == 255 else 0
    factor, stored = f32(mean.scale / grid.scale * (f32(1) / f32(mean.counts))), mean.stored_offset + shift * mean.terms
    offset = rules[multiply_add](f32(-stored), factor, f32(grid.zero_point + shift))
    return clamped(nearest(rules[multiply_add](f32(mean.sums + stored), factor, offset), rules) - shift, grid, rules)


@averaging.convention("stored-sum-and-zero-point-scaled-apart")
def _scaled_apart(mean: Mean, grid: Grid, rules: Rules) -> Array:
    """The sum of the stored codes and the input zero point are each multiplied by a float32 ratio of the scales before
    one is taken from the other, which moves values beside a tie."""
    factor = f32(mean.scale / grid.scale)
    offset = f32(-mean.zero_point * factor * f32(mean.terms / mean.counts))
    steps = f32(f32(mean.sums + mean.stored_offset) / f32(mean.counts) * factor + offset)
    return clamped(nearest(steps, rules) + grid.zero_point, grid, rules)


@averaging.convention("mean-by-float32-multiplier")
def _by_multiplier(mean: Mean, grid: Grid, rules: Rules) -> Array:
    """The sum is multiplied by one float32 number that holds the scales and 1 / count, which moves values beside a
    tie."""
    factor = rules[mean_multiplier](mean, grid)
    sums, before, after = rules[origin](f32(mean.sums), grid)
    codes = clamped(nearest(rules[scale_and_shift](sums, factor, before, rules), rules) + after, grid, rules)
    of_sums = Grid(f32(f32(1) / factor), grid.zero_point, grid.qmin, grid.qmax)
    return rules[scalar_tail](codes, lambda path: quantized(f32(mean.sums), of_sums, path), mean.loop)


@averaging.convention("mean-by-fixed-point-multiplier")
def _by_fixed_point(mean: Mean, grid: Grid, rules: Rules) -> Array:
    """The ratio of the scales is rounded to a 31-bit mantissa, which is divided by the count and cut off. Its product
    with the sum is rounded, then shifted right and rounded again."""
    mantissa, exponent = split_multiplier(f64(mean.scale) / f64(grid.scale))
    shift = np.clip(i64(np.frexp(f64(mean.counts))[1]) - 1, 0, max(31 + int(exponent), 0))
    mantissa, exponent = (mantissa << shift) // i64(mean.counts), exponent - shift
    sums = np.clip(i64(mean.sums) << np.clip(exponent, 0, 31), -(2**31), 2**31 - 1)
    steps = high_product(sums, mantissa) * np.ldexp(1.0, np.minimum(exponent, 0).astype(np.int32))
    return clamped(nearest(steps, rules) + grid.zero_point, grid, rules)


@averaging.convention("mean-and-zero-point-rounded-apart")
def _rounded_apart(mean: Mean, grid: Grid, rules: Rules) -> Array:
    """The sum of the stored codes is scaled by a fixed-point product that rounds twice. The input zero point is scaled
    and rounded on its own, so the mean can be a whole step off. Ties go up in whole blocks of 16 channels, and away
    from zero after them."""
    factor = np.minimum(f64(_count_in_scale(mean, grid)), 2.0**31)
    steps = multiply_twice_rounded(i64(mean.sums + mean.stored_offset), factor, rules)
    shift = nearest(f32(mean.zero_point * mean.scale / grid.scale), Rules.named("ties-away-from-zero"))
    rounded = nearest_in_runs(steps, _UP_THEN_AWAY, mean.loop)
    return clamped(rounded - shift + grid.zero_point, grid, rules)


@Step
def float_sum(values: Array, axes: tuple[int, ...]) -> Array:
    """The float32 sum along axes, which are kept."""
    return f32(values.sum(axes, np.float64, keepdims=True))


@float_sum.convention("summed-in-cascades")
def _in_cascades(values: Array, axes: tuple[int, ...]) -> Array:
    """The real values are added up in float32, in several chains of 16 terms, whose sums are added in turn. Which chain
    a term joins depends on the shape, so equal inputs can get different codes."""
    return cascade_sum(values, axes)
