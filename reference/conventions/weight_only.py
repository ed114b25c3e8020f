"""What a weight-only kernel does to its operands before it multiplies them."""

from dataclasses import dataclass

import numpy as np

from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.tensors.block_weights import BlockWeights
from qconform.reference.tensors.formats import Format


@dataclass(frozen=True)
class Activations:
    """The values that enter the product, [rows, k], each known to within `error`."""

    values: Array
    error: Array | float = 0.0


@Step
def activations(x: Array, weights: BlockWeights, accuracy: str | None, rules: Rules) -> Activations:
    return Activations(f64(x))


@Step
def weight_values(weights: BlockWeights, real: Format) -> Array:
    return np.asarray(weights.steps * weights.spread(weights.scale) + weights.spread(weights.offset))
