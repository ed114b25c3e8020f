"""How kernels evaluate an activation function: in float32, from a table, or in fixed point."""

from collections.abc import Callable
from functools import partial

import numpy as np

from qconform.reference.conventions.codes.division import multiply_add
from qconform.reference.conventions.codes.rounding import in_tail
from qconform.reference.conventions.functions.estimates import (
    LIBRARY_ERROR,
    certain,
    each_side,
    rounded_once,
    with_zero_point,
)
from qconform.reference.conventions.kernels.floating import operand_value, through_floats
from qconform.reference.conventions.kernels.requantization import FROM_A_RANGE, Scaled, requantized
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Interval
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics import fixed_functions as fixed
from qconform.reference.numerics import tables
from qconform.reference.numerics.fixed_point import i64, short_multiplier, wrap_int32
from qconform.reference.numerics.integers import half_away
from qconform.reference.numerics.real import FLOAT64
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.activation import Activation
from qconform.reference.tensors.kernels.loops import Loop
from qconform.reference.tensors.kernels.operands import Operand

Kernel = Callable[[Operand, Activation, Grid, Rules], Interval]


def _exactly(x: Operand, function: Activation, grid: Grid, rules: Rules) -> Interval:
    codes, places = np.unique(x.steps, return_inverse=True)
    table = rounded_once(function.terms, f64(codes) * f64(x.scale), grid, rules).centre
    return certain(table[places].reshape(x.codes.shape))


@Step
def sloping(x: Operand, slope: Operand, grid: Grid, rules: Rules) -> Array:
    """Negative codes are multiplied by the slope's, and each side is requantized with a multiplier of its own."""
    below = x.steps < 0
    sums = f64(x.steps) * np.where(below, slope.steps, 1)
    return requantized(Scaled(sums, x.scale, f32(np.where(below, slope.scale, 1))), grid, rules)


@sloping.convention("slope-sign-applied-last")
def _sign_last(x: Operand, slope: Operand, grid: Grid, rules: Rules) -> Array:
    """A negative slope is applied as its size, and the rounded result is negated, so ties go the other way."""
    mirror = Grid(grid.scale, -grid.zero_point, -grid.qmax, -grid.qmin)
    mirrored = -sloping.standard(x, Operand(np.abs(slope.steps), slope.scale, f32(0)), mirror, rules)
    return np.where((x.steps < 0) & (slope.steps < 0), mirrored, sloping.standard(x, slope, grid, rules))


@sloping.convention(
    "prelu-one-on-slope-grid",
    fault=True,
    advice="Quantize the slopes on a grid that holds 1 exactly, such as a scale of 1/64.",
)
def _one_on_slope_grid(x: Operand, slope: Operand, grid: Grid, rules: Rules) -> Array:
    """Positive values are multiplied by 1 as the slopes' grid holds it. Where that grid ends below 1, as it does for
    the usual slopes, every positive value shrinks to that share of itself."""
    if slope.codes.dtype.kind == "f":  # a leaky ReLU's slope has no grid
        return sloping.standard(x, slope, grid, rules)
    one = np.minimum(np.rint(f32(1) / slope.scale), np.iinfo(slope.codes.dtype).max - slope.zero_point)
    return requantized(
        Scaled(f64(x.steps) * np.where(x.steps < 0, slope.steps, one), x.scale, slope.scale), grid, rules
    )


#: The functions that have integer kernels of their own.
sigmoid_or_tanh: Step[Kernel] = Step(_exactly)
hard_swish: Step[Kernel] = Step(_exactly)
inverse_root: Step[Kernel] = Step(_exactly)
_KERNELS = {"sigmoid": sigmoid_or_tanh, "tanh": sigmoid_or_tanh, "hard_swish": hard_swish, "rsqrt": inverse_root}


@Step
def evaluation(x: Operand, function: Activation, grid: Grid, rules: Rules) -> Interval:
    if function.slope:
        return certain(rules[sloping](x, function.slope, grid, rules))
    return (rules[_KERNELS[function.name]] if function.name in _KERNELS else _exactly)(x, function, grid, rules)


@Step
def gated(factor: Array, x: Array, rules: Rules) -> Array:
    """`factor` times the hard sigmoid of `x`, in float32."""
    return f32(factor * np.clip(x + f32(3), 0, 6) / f32(6))


@gated.convention("hard-sigmoid-from-slope")
def _from_slope(factor: Array, x: Array, rules: Rules) -> Array:
    """The hard sigmoid is x times a float32 1/6, plus 1/2, where others divide x + 3 by 6. That moves values beside a
    tie."""
    return f32(factor * np.clip(rules[multiply_add](x, f32(1 / 6), f32(0.5)), 0, 1))


@gated.convention("hard-sigmoid-times-sixth")
def _times_sixth(factor: Array, x: Array, rules: Rules) -> Array:
    """The hard sigmoid ends in a product with a float32 1/6, where others divide by 6. That moves values beside a
    tie."""
    return f32(factor * np.clip(x + f32(3), 0, 6) * f32(1 / 6))


def _register_sixth_in_blocks(width: int) -> None:
    @gated.convention(
        f"hard-sigmoid-times-sixth-in-blocks-of-{width}",
        description=f"Whole blocks of {width} end the hard sigmoid in a product with a float32 1/6, and the elements "
        "after them divide by 6, so equal inputs beside a tie can get different codes.",
    )
    def _in_blocks(factor: Array, x: Array, rules: Rules) -> Array:
        return np.where(in_tail(x.shape, width), gated.standard(factor, x, rules), _times_sixth(factor, x, rules))


_register_sixth_in_blocks(32)
_register_sixth_in_blocks(64)


def _in_float32(function: Activation, rules: Rules, x: Array, side: int) -> Array:
    """The function of float32 values, with the largest error that a math library may add toward `side`."""
    if function.slope:
        return np.where(x < 0, x * rules[operand_value](function.slope), x)
    if function.name == "hard_swish":
        return rules[gated](x, x, rules)
    if function.name == "hard_sigmoid" and function.alpha is None and function.beta == 0.5:
        return rules[gated](f32(1), x, rules)
    if function.name == "hard_sigmoid":
        slope = f32(1 / 6 if function.alpha is None else function.alpha)
        return f32(np.clip(rules[multiply_add](x, slope, f32(function.beta)), 0, 1))
    value = f64(np.add(*function.terms(FLOAT64, f64(x))))
    # Libraries form these from a sum such as 1 + erf, so their error does not shrink with the result.
    sizes: dict[str, Array | float] = {
        "sigmoid": 1,
        "tanh": 1,
        "gelu": np.abs(x),
        "elu": (x < 0) * abs(function.alpha or 0),
    }
    return f32(value + side * LIBRARY_ERROR * np.nan_to_num(f64(sizes.get(function.name, value))))


@evaluation.convention("function-in-float32", excludes=FROM_A_RANGE)
def _through_float32(x: Operand, function: Activation, grid: Grid, rules: Rules) -> Interval:
    """The code is dequantized, the function runs in float32 and its result is quantized, at once or to fill a table of
    256 codes. That moves values beside a tie."""
    estimate, loop = partial(_in_float32, function, rules), Loop.flat(x.codes)
    return each_side(lambda side: through_floats(partial(estimate, side=side), [x], grid, loop, rules))


@evaluation.convention("function-from-table-of-513")
def _from_table(x: Operand, function: Activation, grid: Grid, rules: Rules) -> Interval:
    """The function is interpolated between 513 points, 128 codes apart, and scaled by 65536/65535. Where it bends
    within such a stretch, the result is many steps off."""
    if function.slope:
        return evaluation.standard(x, function, grid, rules)
    ends = f32([-(2**15), 2**15 - 1])
    (low, high), (bottom, top) = x.scale * (ends - x.zero_point), grid.scale * ends

    def value(real: Array, side: int) -> Array:
        estimate = _in_float32(function, rules, real, side)
        return np.where(real > 0, estimate, top) if function.name == "rsqrt" else estimate

    def codes(side: int) -> Array:
        table = tables.fitted_table(value, low, high, f32(2**16) / (top - bottom), side)
        return f32(tables.interpolated(table, i64(x.codes)))

    return each_side(codes)


def _from_fraction(values: Array, bits: int, grid: Grid, rules: Rules) -> Interval:
    """The codes of fixed-point numbers with so many fraction bits, ties away from zero."""
    return with_zero_point(half_away(np.ldexp(f64(values), -bits) / f64(grid.scale)), grid, rules)


def _gemmlowp(function: Activation) -> Callable[[Array, int, int], Array]:
    return fixed.logistic if function.name == "sigmoid" else fixed.tanh


@sigmoid_or_tanh.convention("sigmoid-in-32-bit-fixed-point")
def _in_32_bits(x: Operand, function: Activation, grid: Grid, rules: Rules) -> Interval:
    """Sigmoid and tanh are gemmlowp's, on x with 27 fraction bits. Codes beyond a radius get the ends of the range,
    and the radius shrinks to nothing as the input scale nears 8."""
    factor = f64(x.scale) * 2**27
    radius = np.floor(np.ldexp(15.0 * 2**27, -np.frexp(factor)[1]))
    inner = _from_fraction(_gemmlowp(function)(fixed.times_real(i64(x.steps), factor), 4, 32), 31, grid, rules)
    return certain(np.select([x.steps <= -radius, x.steps >= radius], [grid.qmin, grid.qmax], inner.centre))


def _snapped(function: Activation, scale: Array) -> float:
    """The scale that a 16-bit kernel computes with. One within 0.07% of 2^-12, or for tanh of 2^-11, counts as that."""
    power = np.rint(np.log2(f64(scale)))
    is_near = power in ((-12, -11) if function.name == "tanh" else (-12,)) and abs(np.log2(f64(scale)) - power) < 1e-3
    return float(2**power if is_near else scale)


@sigmoid_or_tanh.convention("sigmoid-in-16-bit-fixed-point")
def _in_16_bits(x: Operand, function: Activation, grid: Grid, rules: Rules) -> Interval:
    """Sigmoid and tanh are gemmlowp's in 16-bit registers, on x with 12 fraction bits. The roundings add up to about
    a dozen steps of 2^-15."""
    argument = fixed.saturated(np.rint(x.steps * f64(_snapped(function, x.scale) * 2**12)), 16)
    return _from_fraction(_gemmlowp(function)(argument, 3, 16), 15, grid, rules)


@sigmoid_or_tanh.convention("sigmoid-from-table-of-256")
def _from_sigmoid_table(x: Operand, function: Activation, grid: Grid, rules: Rules) -> Interval:
    """Sigmoid and tanh are interpolated in one table of 256 values of the sigmoid, 1/24 apart. The input scale is cut
    to 15 bits, and applied in a 32-bit register."""
    factor = _snapped(function, x.scale) * tables.TABLE_UNIT
    shift = int(np.count_nonzero(factor * 2.0 ** np.arange(31) <= 32767 / 2))
    argument = wrap_int32(i64(x.steps) * int(min(factor * 2**shift, 2**31)) + (1 << shift >> 1)) >> shift
    look_up = tables.table_logistic if function.name == "sigmoid" else tables.table_tanh
    return _from_fraction(look_up(argument), 15, grid, rules)


def _short_multiplier(factor: Array) -> tuple[int, int]:
    mantissa, exponent = short_multiplier(factor)
    return int(mantissa), int(np.clip(exponent, -40, 40))


@hard_swish.convention("hard-swish-in-16-bit-fixed-point")
def _hard_swish_in_16_bits(x: Operand, function: Activation, grid: Grid, rules: Rules) -> Interval:
    """x and its hard sigmoid are each scaled in a 16-bit register, and their product is cut before it is rounded. That
    costs up to a step, and more where the input scale is far above the output's."""
    fine, fine_scale = i64(x.steps) << 7, f32(x.scale / f32(128))
    mantissa, exponent = _short_multiplier(fine_scale / f32(3 / 2**15))
    gate = fixed.product(fixed.saturated(fine << max(exponent - 1, 0), 16), mantissa, 16)
    gate = fixed.saturated(gate << 1, 16) if exponent > 0 else fixed.rounding_shift(gate, -exponent)
    mantissa, exponent = _short_multiplier(fine_scale / grid.scale)
    cut = i64(np.trunc(((gate + 2**15) >> 1) * fixed.product(fine, mantissa, 16) / 2**15))
    return with_zero_point(fixed.rounding_shift(cut << max(exponent, 0), max(-exponent, 0)), grid, rules)


@inverse_root.convention("rsqrt-by-newton-in-fixed-point")
def _by_newton(x: Operand, function: Activation, grid: Grid, rules: Rules) -> Interval:
    """The inverse root of the code comes from Newton's method in fixed point. It is rounded to 20 fraction bits, and
    then requantized with two more roundings."""
    mantissa, exponent = fixed.inverse_root(i64(np.maximum(x.steps, 1)))
    root = fixed.times_real(np.ones_like(mantissa), np.ldexp(f64(mantissa), (exponent - 11).astype(np.int32)))
    steps = fixed.times_real(root, 2.0**-20 / (np.sqrt(f64(x.scale)) * f64(grid.scale)))
    return with_zero_point(np.where(x.steps > 0, steps, 2**17), grid, rules)
