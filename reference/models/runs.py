"""The reference's training runs: its own in full, and those on a target's grids."""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from qconform.reference.conventions.observers.tracking import Range
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.rules import Rules
from qconform.reference.models.descent import Descent, Loss, Quantize, loss_and_gradient, unquantized
from qconform.reference.models.description import Layers, nodes
from qconform.reference.models.free_grids import Ranges
from qconform.reference.models.training_quantizers import Given, Grids, Method, Own
from qconform.reference.numerics.floats import gamma
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.nodes import Node
from qconform.reference.tensors.setting import Setting

FIRST_UPDATES = 5
#: One flipped tie shifts the next layer's values, and so every rounding after it. Two correct runs therefore differ at
#: most as runs with fresh rounding errors do. A normal draw lies past 8 times the rms of 6 others once in 5,000.
_REDRAWS, _DEVIATIONS = 6, 8


@dataclass(frozen=True, eq=False)
class Plan:
    layers: Layers
    weights: Array
    x: Array
    labels: Array
    test_x: Array
    test_labels: Array
    loss: Loss
    epochs: int
    batch: int
    rate: float
    momentum: float

    @functools.cached_property
    def model(self) -> list[Node]:
        return nodes(self.layers, self.weights)

    @functools.cached_property
    def _digest(self) -> bytes:
        parts = (getattr(self, name) for name in self.__dataclass_fields__)
        texts = (part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode() for part in parts)
        return hashlib.sha256(b"|".join(texts)).digest()

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plan) and self._digest == other._digest

    def batches(self) -> Iterator[tuple[Array, Array]]:
        """In the order given, every epoch. A last batch that is short is dropped."""
        for _ in range(self.epochs):
            for start in range(0, len(self.x) - self.batch + 1, self.batch):
                yield self.x[start : start + self.batch], self.labels[start : start + self.batch]

    def descent(self, quantize: Quantize, folded: bool) -> Descent:
        return Descent(self.model, quantize, folded, self.rate, self.momentum)

    def score(self, descent: Descent) -> float:
        """Top-1 accuracy, or the mean squared error, on the held-out samples."""
        parts = range(0, len(self.test_x), self.batch)
        y = np.concatenate([descent.forward(self.test_x[start : start + self.batch], False)[0] for start in parts])
        if self.loss == "mse":
            return loss_and_gradient(self.loss, y, self.test_labels)[0]
        return float(np.mean(y.argmax(1) == self.test_labels))


@dataclass
class Run:
    losses: list[float] = field(default_factory=list)
    #: Those of the first updates.
    grids: Grids = field(default_factory=dict)
    zeroed: dict[str, float] = field(default_factory=dict)
    score: float = 0.0


@functools.lru_cache(maxsize=4)
def own_run(plan: Plan, method: Method | None, bits: int = 8, momentum: float = 0.9) -> Run:
    """Train with the reference's own quantizers, or without a `method` in floats."""
    quantizers = Own(plan.model, method or "ema", bits, momentum)
    quantizers.descent = plan.descent(quantizers if method else unquantized, folded=True)
    losses: list[float] = []
    grids: list[dict[str, tuple[Setting, Grid]]] = []
    for x, labels in plan.batches():
        losses.append(quantizers.descent.update(x, labels, plan.loss))
        grids += [dict(quantizers.latest)] * (len(grids) < FIRST_UPDATES)
    by_place = {name: [update[name] for update in grids] for name in grids[0]}
    return Run(losses, by_place, score=plan.score(quantizers.descent), zeroed=quantizers.zeroed)


def first_losses(plan: Plan, grids: Grids, folded: bool, rules: Rules) -> tuple[Array, Array, Ranges]:
    """The losses of the first updates on these grids, how far another correct run can lie from them, and what each
    quantizer got."""

    def run(quantizers: Given) -> Array:
        descent = plan.descent(quantizers, folded)
        return f64([descent.update(*batch, plan.loss) for batch in itertools.islice(plan.batches(), FIRST_UPDATES)])

    losses = run(plain := Given(plan.model, grids, rules))
    spread = _spread(losses, lambda seed: run(Given(plan.model, grids, rules, seed)))
    bound = _DEVIATIONS * np.maximum.accumulate(spread) + gamma(plan.batch + 8) * np.abs(losses)
    return losses, bound, {name: Range(*f64(rows).T) for name, rows in plain.extremes.items()}


def continued_score(plan: Plan, grids: Grids, folded: bool, rules: Rules) -> tuple[float, float, float]:
    """The score of a whole run whose observers go on from these first grids, how far another correct run can lie from
    it, and the score if they kept up with every batch."""

    def run(seed: int | None = None, momentum: float | None = None) -> Array:
        descent = plan.descent(Given(plan.model, grids, rules, seed, momentum), folded)
        for batch in plan.batches():
            descent.update(*batch, plan.loss)
        return f64(plan.score(descent))

    score = run()
    return float(score), float(_DEVIATIONS * _spread(score, run)), float(run(momentum=0.0))


def _spread(centre: Array, redrawn: Callable[[int], Array]) -> Array:
    return f64(np.sqrt(np.mean([(redrawn(seed) - centre) ** 2 for seed in range(_REDRAWS)], axis=0)))
