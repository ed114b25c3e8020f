"""Fake quantization of weights that are known only to within float error."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from qconform.reference.conventions.training.gradients import gradient_mask
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, Interval
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.bounded import Bounded, gate
from qconform.reference.numerics.floats import gamma
from qconform.reference.tensors.grid import Grid

#: From a scale to a range and back, and from there to a code or a value.
_ROUNDINGS = 8


@dataclass(frozen=True)
class Quantized:
    weights: Bounded
    #: The straight-through derivative: 1, or 0 where the weight is clipped.
    passes: Bounded
    #: None if fake quantization is off.
    expected: Expected | None = None


def quantize_weights(w: Bounded, grid: Grid | None, observed: Array | None, rules: Rules) -> Quantized:
    """Put `w` on a symmetric grid, or leave it alone if there is none.

    A weight within its error of a tie may take either code. The target's choice, if right, is what later stages use.
    """
    if grid is None:
        return Quantized(w, Bounded.exact(np.ones_like(w.value)))
    scale = f64(grid.scale)
    slack = gamma(_ROUNDINGS, w.precision) * grid.qmax * scale
    noise = w.rounded(_ROUNDINGS).error + slack
    candidates = w.value, w.value - noise, w.value + noise
    codes = [np.rint(values / scale) for values in candidates]
    real = Interval(*(np.clip(code, grid.qmin, grid.qmax) * scale for code in codes))
    passes, below, above = (rules[gradient_mask](*pair, grid) for pair in zip(candidates, codes, strict=True))

    central, other = real.centre, real.far_end
    weights = Bounded(central, real.radius + slack, w.precision)
    if observed is not None:
        right = np.minimum(np.abs(observed - central), np.abs(observed - other)) <= slack
        weights = Bounded.exact(observed).where(right, weights)
        code = np.clip(np.rint(observed / scale), grid.qmin - 1, grid.qmax)
        other = np.where(np.isnan(central), code * scale, other)  # NaN has no defined code, but may get any
    basis = "a weight within its float error of a tie may take either code"
    expected = Expected.within(f32(central), slack, basis).or_else(f32(other))
    return Quantized(weights, gate(passes, (below != passes) | (above != passes)), expected)
