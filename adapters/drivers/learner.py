"""The schedule on which every adapter trains a quantizer's parameters."""

from __future__ import annotations

from collections import defaultdict
from typing import Protocol

import numpy as np

from qconform.adapters.api import Array, Outputs


class Learner(Protocol):
    """A framework's module with its optimizer."""

    def run(self, x: Array, grad: Array | None) -> Outputs:
        """The output and the parameters that made it. With `grad`, also the gradients, and one update."""

    def reload(self) -> None:
        """Save a checkpoint, and go on with a new module that has loaded it."""


def train(learner: Learner, x: Array, grad: Array, warmup: int, reload_before: int | None) -> Outputs:
    rows = defaultdict(list)
    for index, batch in enumerate(x):
        if index == reload_before:
            learner.reload()
        for name, values in learner.run(batch, grad[index] if index >= warmup else None).items():
            rows[name].append(values)
    return {name: np.stack(values) for name, values in rows.items()}
