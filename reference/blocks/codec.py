"""The one encoder and the one decoder, from real values of any format to codes of any format and back."""

import numpy as np

from qconform.reference.conventions.codes.division import Divider
from qconform.reference.conventions.codes.encoding import decode, encode, subnormals
from qconform.reference.conventions.codes.narrow_floats import (
    float8_limits,
    float8_rounding,
    half_division,
    half_value,
    held_codes,
    zero_times_infinity,
)
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.formats import FLOAT32, Format
from qconform.reference.tensors.grid import Grid


def encoded(x: Array, grid: Grid, code: Format, real: Format, saturate: bool, rules: Rules, divide: Divider) -> Array:
    """The codes of `x`, in the type that they travel in. NaN gets the zero point, unless it has a code."""
    if real is not FLOAT32:
        divide = rules[half_division](divide, real, rules)
    if code.is_float:
        steps = f32(divide(rules[subnormals](x), f32(0), grid, grid, rules))
        codes = rules[float8_rounding](rules[float8_limits](steps, code, saturate), code)
        return codes if "nan" in code.special_values else np.where(np.isnan(x), grid.zero_point, codes)
    codes = encode(x, grid, rules, divide)
    if real is not FLOAT32:
        if np.any(lost := np.isnan(codes) & (x == 0)):
            codes = np.where(lost, rules[zero_times_infinity](grid), codes)
        codes = rules[held_codes](codes, real)
    codes = np.where(np.isnan(codes), grid.zero_point, codes)
    escaped = np.any(codes > grid.qmax)  # only under a fault, and then the type may not hold them
    return codes if escaped else codes.astype(code.storage)


def decoded(codes: Array, grid: Grid, code: Format, real: Format, rules: Rules) -> Array:
    """The real values in float32, before they are rounded to `real`."""
    return (
        decode(codes, grid, rules) if real is FLOAT32 or code.is_float else rules[half_value](codes, grid, real, rules)
    )
