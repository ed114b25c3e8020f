"""Finding which layer each batch norm was folded into, when there is no data to run and no graph to read."""

from __future__ import annotations

import math

import numpy as np

from qconform.adapters.api import Array
from qconform.adapters.live.contract import Weight


def assign_norms(layers: dict[int, tuple[Weight, Weight]], norms: dict[int, Array]) -> dict[int, int]:
    """For each layer that has one, its batch norm. Both are keyed by their place in the order of declaration.

    `layers` has the float and the quantized weight, and `norms` the factors. The pairs in which folding brings the
    float weight nearest to the quantized one are made first. Where that is no help, a norm goes to the layer before it.
    """
    candidates = []
    for place, (original, quantized) in layers.items():
        w, q = (_by_channel(weight.values, original.axis) for weight in (original, quantized))
        ww, wq, qq = (w * w).sum(1), (w * q).sum(1), (q * q).sum(1)
        floor = 1e-12 * qq.sum() + 1e-300
        unfolded = max((ww - 2 * wq + qq).sum(), floor)
        for at, factors in norms.items():
            if len(factors) == len(w):
                gain = unfolded / max((factors**2 * ww - 2 * factors * wq + qq).sum(), floor)
                doublings = round(math.log2(gain)) if 0 < gain < math.inf else 0
                candidates.append((-doublings, at < place, abs(at - place), place, at))
    assigned: dict[int, int] = {}
    for *_, place, at in sorted(candidates):
        if place not in assigned and at not in assigned.values():
            assigned[place] = at
    return assigned


def _by_channel(values: Array, axis: int) -> Array:
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1).astype(np.float64)
