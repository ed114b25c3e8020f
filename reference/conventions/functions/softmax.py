"""How kernels compute a softmax and its logarithm: in float32, from a table of powers, or in fixed point."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qconform.reference.conventions.codes.rounding import nearest
from qconform.reference.conventions.functions.estimates import (
    LIBRARY_ERROR,
    certain,
    each_side,
    rounded_once,
    with_zero_point,
)
from qconform.reference.conventions.kernels.floating import quantized
from qconform.reference.conventions.kernels.requantization import FROM_A_RANGE
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Interval
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics import fixed_functions as fixed
from qconform.reference.numerics import tables
from qconform.reference.numerics.fixed_point import i64, split_multiplier, wrap_int32
from qconform.reference.numerics.floats import gamma
from qconform.reference.numerics.integers import half_away
from qconform.reference.numerics.real import FLOAT64, LOWEST_EXPONENT, Reals, Terms
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.operands import Operand

#: What the fixed-point logarithm gives for any negative number, with 26 fraction bits: about 8.53.
_LOG_OF_NEGATIVE = 572457438


@dataclass(frozen=True)
class Logits:
    """Rows of codes, and the float32 factor of their values."""

    x: Operand
    beta: float

    @property
    def below(self) -> Array:
        """Each code less the largest of its row."""
        return i64(i64(self.x.codes) - self.x.codes.max(1, keepdims=True))

    @property
    def length(self) -> int:
        return int(self.x.codes.shape[1])

    @property
    def factor(self) -> Array:
        """The exponent of one step, which float64 holds exactly."""
        return f64(f64(self.x.scale) * self.beta)

    def _powers(self, reals: Reals, below: Array) -> tuple[Array, Array]:
        """The powers, and the sum of all but one of a row's largest, which is 1."""
        powers = reals.exp(np.maximum(below * float(self.factor), LOWEST_EXPONENT))
        return powers, np.where(below < 0, powers, 0).sum(1, keepdims=True) + ((below == 0).sum(1, keepdims=True) - 1)

    def shares(self, reals: Reals, below: Array) -> Terms:
        powers, others = self._powers(reals, below)
        return 0, powers / (1 + others)

    def log_shares(self, reals: Reals, below: Array) -> Terms:
        return below * float(self.factor), -reals.log1p(self._powers(reals, below)[1])

    def float32_error(self) -> Array:
        """How far float32 can move the logarithm of a share: by the exponents, two powers, their sum and a quotient."""
        exponents = (np.abs(self.x.steps).max(1, keepdims=True) + np.abs(self.x.steps)) * self.factor
        return f64(2 * gamma(3) * exponents + 2 * LIBRARY_ERROR + gamma(self.length + 2))


@Step
def softmax(logits: Logits, grid: Grid, rules: Rules) -> Interval:
    return rounded_once(logits.shares, logits.below, grid, rules)


@Step
def log_softmax(logits: Logits, grid: Grid, rules: Rules) -> Interval:
    return rounded_once(logits.log_shares, logits.below, grid, rules)


@softmax.convention("softmax-in-float32", excludes=FROM_A_RANGE)
def _in_float32(logits: Logits, grid: Grid, rules: Rules) -> Interval:
    """The codes are dequantized, the softmax runs in float32 with its sum in any order, and the result is quantized.
    That moves values beside a tie."""
    shares, error = logits.shares(FLOAT64, f64(logits.below))[1], logits.float32_error()
    return each_side(lambda side: quantized(f32(shares * np.exp(side * np.minimum(error, 1))), grid, rules))


@log_softmax.convention("log-softmax-in-float32", excludes=FROM_A_RANGE)
def _log_in_float32(logits: Logits, grid: Grid, rules: Rules) -> Interval:
    """The log-softmax runs in float32, and its result is quantized, which moves values beside a tie."""
    values = np.add(*logits.log_shares(FLOAT64, f64(logits.below)))
    error = logits.float32_error() + LIBRARY_ERROR * np.abs(values)
    return each_side(lambda side: quantized(f32(values + side * error), grid, rules))


def _sum_in_order(powers: Array) -> Array:
    return np.cumsum(powers, 1, dtype=np.float32)[:, -1:]


def _tabled_powers(logits: Logits) -> Array:
    return f32(np.exp(f64(f32(logits.factor) * f32(logits.below))))


@softmax.convention("softmax-from-float32-powers")
def _from_powers(logits: Logits, grid: Grid, rules: Rules) -> Interval:
    """The powers come from a float32 table, are summed in order, and are multiplied by 1 / (sum * scale). That moves
    values beside a tie, and ties round up."""
    powers = _tabled_powers(logits)
    return with_zero_point(half_away(powers * (f32(1) / (_sum_in_order(powers) * grid.scale))), grid, rules)


@log_softmax.convention("log-softmax-from-float32-powers")
def _log_from_powers(logits: Logits, grid: Grid, rules: Rules) -> Interval:
    """The powers come from a float32 table, and the stored code is scaled before the largest one and the logarithm of
    the sum are taken from it. That moves values beside a tie."""
    codes, scale = f32(logits.x.codes), f32(logits.factor)
    offset = scale * codes.max(1, keepdims=True) + f32(np.log(f64(_sum_in_order(_tabled_powers(logits)))))
    return with_zero_point(nearest(scale / grid.scale * codes - offset / grid.scale, rules), grid, rules)


@Step
def steps_per_unit(scale: Array) -> Array:
    return f32(f32(1) / scale)


@steps_per_unit.convention(
    "softmax-scale-made-whole", fault=True, advice="Give the output a scale of 1/256, or of 1/n for another whole n."
)
def _whole_steps(scale: Array) -> Array:
    """1 / scale is cut to a whole number. A scale of 1/255, whose float32 reciprocal is just under 255, acts as 1/254,
    and any scale above 1 turns every output into 0."""
    return f32(np.floor(f32(1) / scale))


@Step
def raised_share(powers: Array, factor: Array, total: Array) -> Array:
    return f64(f64(powers) * f64(factor) / f64(total))


@raised_share.convention(
    "softmax-share-overflows", fault=True, advice="Use a coarser output scale, or run this softmax in float."
)
def _share_overflows(powers: Array, factor: Array, total: Array) -> Array:
    """A raised power is multiplied by 1 / scale in float32, which overflows in a row shorter than 1 / (148 * scale).
    The largest shares then get a wrong code, usually that of 0."""
    product = f32(powers * factor)
    return np.where(np.isinf(product), f32(-(2**31)), product / total)


@Step
def stored_share(steps: Array, grid: Grid, rules: Rules) -> Interval:
    return with_zero_point(steps, grid, rules)


@stored_share.convention("softmax-wraps-in-int8", fault=True, advice="Give the softmax uint8 codes.")
def _share_wraps(steps: Array, grid: Grid, rules: Rules) -> Interval:
    """An int8 result is clamped at 255, not at 127, and then wraps. So a share near 1 becomes 0."""
    if grid.qmax != 127:
        return with_zero_point(steps, grid, rules)
    return certain(f32(np.minimum(wrap_int32(i64(steps) + i64(grid.zero_point)), 255).astype(np.int8)))


@softmax.convention("softmax-from-raised-powers")
def _from_raised_powers(logits: Logits, grid: Grid, rules: Rules) -> Interval:
    """The powers come from a float32 table that is raised until their sum just fits. Each is multiplied by 1 / scale
    and divided by the sum, which moves values beside a tie."""
    raised = (f64(f32(np.log(f64(np.finfo(np.float32).max / f32(logits.length))))) - 5) / logits.factor
    powers = f32(np.exp((logits.below + raised) * logits.factor))
    steps = rules[raised_share](powers, rules[steps_per_unit](grid.scale), _sum_in_order(powers))
    return rules[stored_share](nearest(steps, rules), grid, rules)


@softmax.convention("softmax-from-integer-powers")
def _from_integer_powers(logits: Logits, grid: Grid, rules: Rules) -> Interval:
    """The powers come from a table of integers of at most 23 bits, and fewer in a row longer than 512. Each is divided
    by their sum with ties rounded up. In a long row, the errors of the many small powers add up."""
    largest = min((2**32 - 1) / logits.length, 2**23 - 1)
    powers = np.rint(np.exp(logits.below * logits.factor) * largest)
    total = powers.sum(1, keepdims=True) % 2**32
    return with_zero_point((powers / f64(grid.scale) + total // 2) // total, grid, rules)


def _fixed_point_powers(logits: Logits) -> tuple[Array, Array, Array]:
    """The exponents with 5 integer bits, their powers, and the sum of those with 12. Low codes are left out."""
    factor = np.minimum(logits.factor * 2**26, 2**31 - 1)
    kept = logits.below >= -np.floor(np.ldexp(31.0 * 2**26, -int(split_multiplier(factor)[1])))
    exponents = np.where(kept, fixed.times_real(logits.below, factor), -(2**31))
    powers = np.where(kept, fixed.exp(exponents, 5), 0)
    return exponents, powers, i64(fixed.rounding_shift(powers, 12).sum(1, keepdims=True))


@softmax.convention("softmax-in-32-bit-fixed-point")
def _in_fixed_point(logits: Logits, grid: Grid, rules: Rules) -> Interval:
    """The powers and the reciprocal of their sum are gemmlowp's. The sum has 19 fraction bits, and codes more than 15
    to 31 below the largest value are left out. Ties round up."""
    _, powers, total = _fixed_point_powers(logits)
    length = fixed.bit_length(total)
    reciprocal = fixed.one_over_one_plus(i64(np.ldexp(f64(total), (32 - length).astype(np.int32))) - 2**31)
    steps = np.ldexp(f64(fixed.product(reciprocal, powers)), (-11 - length).astype(np.int32)) / f64(grid.scale)
    return with_zero_point(np.floor(steps + 0.5), grid, rules)


@Step
def log_of_sum(total: Array) -> Array:
    """From a sum with 19 fraction bits to its logarithm with 26."""
    halvings = np.maximum(fixed.bit_length(total) - 31, 0)
    return i64(fixed.log(total >> halvings, 12, 5) + np.rint(halvings * np.log(2) * 2**26))


@log_of_sum.convention(
    "softmax-sum-wraps", fault=True, advice="Keep rows below 4,096 elements, or run this log-softmax in float."
)
def _log_of_wrapped_sum(total: Array) -> Array:
    """The sum of the powers wraps at 4,096, which a long row of similar values reaches. The whole row is then off."""
    wrapped = wrap_int32(total)
    return np.where(wrapped < 0, _LOG_OF_NEGATIVE, fixed.log(np.maximum(wrapped, 1), 12, 5))


@log_softmax.convention("log-softmax-in-32-bit-fixed-point")
def _log_in_fixed_point(logits: Logits, grid: Grid, rules: Rules) -> Interval:
    """The powers are gemmlowp's, and the logarithm of their sum is a rational function in fixed point. Codes more than
    15 to 31 below the largest value get the lowest code. Ties round away from zero."""
    exponents, _, total = _fixed_point_powers(logits)
    steps = f64(exponents - rules[log_of_sum](total)) / 2**26 / f64(grid.scale)
    return with_zero_point(half_away(steps), grid, rules)


@Step
def table_number(value: float) -> Array:
    return f64(value)


@table_number.convention("softmax-tables-built-in-float32")
def _table_in_float32(value: float) -> Array:
    """The tables are worked out in float32, which changes two entries of the reciprocal's."""
    return f32(value)


def _table(function: Callable[[Array], Array], low: float, high: float, rules: Rules) -> Array:
    low_end, high_end, per_unit = map(rules[table_number], (low, high, 2**15))
    return tables.fitted_table(lambda x, side: function(f64(x)).astype(x.dtype), low_end, high_end, per_unit, 0)


@softmax.convention("softmax-from-tables-of-513")
def _from_tables(logits: Logits, grid: Grid, rules: Rules) -> Interval:
    """The powers and the reciprocal of their sum are interpolated in tables of 513 entries, with 15 fraction bits. No
    power is taken as less than exp(-10), so many small ones take a share that grows with the length of the row."""
    exponents = fixed.times_real(logits.below, logits.factor / (10 / 65535))
    powers = tables.interpolated(_table(np.exp, -10, 0, rules), exponents + 32767)
    total = powers.sum(1, keepdims=True)
    length = fixed.bit_length(total)
    fraction = ((total << np.maximum(31 - length, 0)) + 2**13 >> 14) - 3 * 2**15
    reciprocal = tables.interpolated(_table(lambda x: 1 / (1 + x), 0, 1, rules), fraction)
    shares = fixed.rounding_shift(powers * reciprocal, length - 1) / 2**15
    return with_zero_point(np.rint(shares / grid.scale), grid, rules)
