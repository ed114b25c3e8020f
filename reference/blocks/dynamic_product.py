"""The product of a float input, quantized on the fly, and int8 weights, with every result that is right.

An input element within float noise of a tie has two right codes, and the choice moves a whole row of the product.
So such a row has several right values. A target is held to the one nearest its own, and the bound stays at a few
roundings.
"""

import itertools
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from qconform.reference.conventions.weighted.accumulation import accumulation
from qconform.reference.conventions.weighted.dynamic import quantized
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.floats import SMALLEST_NORMAL, gamma
from qconform.reference.tensors.kernels.layer import Layer

#: With more undecided elements in a row, the bound takes in their effect, in place of a list of every combination.
MOST_UNDECIDED = 6
#: The target's scale (3) and the reference's (2), the sum's conversion to float, and two multiplications.
_ROUNDINGS = 8


@dataclass(frozen=True)
class Weights:
    #: [out, k]
    codes: Array
    #: One an output.
    scale: Array
    zero_point: Array

    @cached_property
    def centred(self) -> Array:
        return f64(self.codes) - f64(self.zero_point)[:, None]


@dataclass(frozen=True)
class Product:
    """The arrays are [time, rows, out], in float64."""

    value: Array
    error: Array
    #: How far the value moves if every code of its row does by one.
    inherited_scale: Array
    #: For each (time, row) with several right values, all of them, one a row. The first is the one in `value`.
    choices: dict[tuple[int, int], Array] = field(default_factory=dict)

    def right_values(self, time: int, row: int) -> Array:
        return self.choices.get((time, row), self.value[time, row][None])


def _sums(steps: Array, zero_point: Array, highest: int, weights: Weights, rules: Rules) -> Array:
    """The integer sums. Rows can differ in their zero point, so its term is taken off afterwards, as kernels do."""
    codes = np.fmin(np.fmax(steps + zero_point, 0), highest).astype(np.uint8)
    layer = Layer(codes, f32(1), 0, weights.codes, weights.scale, weights.zero_point)
    return f64(rules[accumulation](layer) - zero_point * weights.centred.sum(axis=1))


def dynamic_product(x: Array, weights: Weights, reduce_range: bool | None, rules: Rules) -> Product:
    given = quantized(x, reduce_range, rules)
    unit = f64(given.scale) * f64(weights.scale)
    value = _sums(given.steps, given.zero_point, given.highest, weights, rules) * unit
    size, slack, choices = np.abs(value), np.zeros_like(value), {}
    undecided = given.steps != given.other_steps
    for time, row in np.argwhere(undecided.any(-1) | (given.zero_point != given.other_zero_point)[..., 0]).tolist():
        at = time, row
        places = np.flatnonzero(undecided[at])
        if len(places) > MOST_UNDECIDED:
            slack[at] = np.abs(weights.centred[:, places]).sum(axis=1) * unit[at]
            places = places[:0]
        flipped = np.zeros((2 ** len(places), x.shape[-1]), bool)
        flipped[:, places] = list(itertools.product((False, True), repeat=len(places)))
        steps = np.where(flipped, given.other_steps[at], given.steps[at])
        zero_points = dict.fromkeys((given.zero_point[at].item(), given.other_zero_point[at].item()))
        sums = [_sums(steps, f64(point), given.highest, weights, rules) for point in zero_points]
        choices[at] = np.concatenate(sums) * unit[at]
        size[at] = np.abs(choices[at]).max(axis=0)
    error = gamma(_ROUNDINGS) * (size + slack) + slack + SMALLEST_NORMAL
    return Product(value, error, unit * np.abs(weights.centred).sum(axis=1), choices)


def misfit(candidates: Array, error: Array, observed: Array) -> Array:
    """How far each candidate row is from the observed one, in units of its bound. Up to 1, it fits."""
    return np.asarray(np.nan_to_num(np.abs(candidates - observed) / error, nan=np.inf).max(axis=-1))
