"""Requantizing the 64-bit sums of a kernel with 16-bit activations."""

from dataclasses import replace

import numpy as np

from qconform.reference.conventions.kernels.requantization import Scaled, ratio
from qconform.reference.core.arrays import f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.fixed_point import short_multiplier
from qconform.reference.tensors.grid import Grid


@Step
def wide_multiplier(values: Scaled, grid: Grid, rules: Rules) -> tuple[Scaled, Grid]:
    """The sums and the grid, with the scales whose ratio the kernel really multiplies by."""
    return values, grid


@wide_multiplier.convention("wide-multiplier-cut-to-15-bits")
def _cut(values: Scaled, grid: Grid, rules: Rules) -> tuple[Scaled, Grid]:
    """So that its product with a 64-bit sum fits, the 31-bit mantissa of the multiplier is rounded again, to 15 bits.
    That moves a large 16-bit output by up to a step."""
    mantissa, exponent = short_multiplier(ratio(values, grid, f64, rules))
    multiplier = np.ldexp(f64(mantissa), (exponent - 15).astype(np.int32))
    return Scaled(values.total, f32(1), f32(multiplier)), replace(grid, scale=f32(1))
