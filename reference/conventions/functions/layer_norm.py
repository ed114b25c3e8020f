"""How kernels normalize the rows of a quantized tensor."""

from typing import NamedTuple

import numpy as np

from qconform.reference.conventions.codes.division import multiply_add
from qconform.reference.conventions.functions.estimates import each_side, rounded_once
from qconform.reference.conventions.kernels.floating import quantized
from qconform.reference.conventions.kernels.requantization import FROM_A_RANGE
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Interval
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.floats import gamma
from qconform.reference.numerics.real import Reals, Terms
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.operands import Operand


class Affine(NamedTuple):
    """The float32 parameters of a layer norm."""

    gamma: Array
    beta: Array
    eps: float


@Step
def layer_normalization(x: Operand, affine: Affine, grid: Grid, rules: Rules) -> Interval:
    count, scale = x.codes.shape[1], float(x.scale)

    def formula(reals: Reals, rows: Array) -> Terms:
        centred = rows * count - rows.sum(1, keepdims=True)  # times the count, which keeps it whole
        spread = (centred**2).sum(1, keepdims=True) / count * scale**2 + reals.number(affine.eps) * count**2
        return reals.number(f64(affine.beta)), centred * scale * reals.number(f64(affine.gamma)) / reals.sqrt(spread)

    return rounded_once(formula, x.steps, grid, rules)


def _quantized_within(normal: Array, error: Array | float, affine: Affine, grid: Grid, rules: Rules) -> Interval:
    """Scale, shift and quantize normalized values that are known to within `error`, in any order of the roundings."""
    scaled = f64(normal) * affine.gamma
    reach = error * np.abs(affine.gamma) + gamma(4) * (np.abs(scaled) + np.abs(affine.beta))
    return each_side(lambda side: quantized(f32(scaled + affine.beta + side * reach), grid, rules))


@layer_normalization.convention("layer-norm-in-float32", excludes=FROM_A_RANGE)
def _in_float32(x: Operand, affine: Affine, grid: Grid, rules: Rules) -> Interval:
    """The codes are dequantized, the mean and then the variance around it are summed in float32 in any order, and the
    result is quantized. That moves values beside a tie."""
    values, sum_error = f64(f32(x.steps * x.scale)), gamma(x.codes.shape[1] + 2)
    deviation = np.sqrt(values.var(1, keepdims=True) + affine.eps)
    normal = (values - values.mean(1, keepdims=True)) / deviation
    shift = sum_error * np.abs(values).mean(1, keepdims=True) / deviation
    return _quantized_within(normal, shift + np.abs(normal) * (sum_error + shift**2), affine, grid, rules)


@layer_normalization.convention("variance-from-float32-moments", excludes=FROM_A_RANGE)
def _from_moments(x: Operand, affine: Affine, grid: Grid, rules: Rules) -> Interval:
    """The variance is the mean square of the stored codes less their squared mean, in float32. Where a row varies
    little around a large code, the two cancel and few digits are left."""
    codes, count = f64(x.codes), f32(x.codes.shape[1])
    mean, mean_square = (f32(powers.sum(1, keepdims=True)) / count for powers in (codes, codes**2))
    variance = np.maximum(rules[multiply_add](-mean, mean, mean_square), 0)
    factor = x.scale / np.sqrt(variance * x.scale * x.scale + f32(affine.eps))
    return _quantized_within(f64(x.steps - (mean - x.zero_point)) * factor, 0, affine, grid, rules)
