"""The outputs of one stage of a workflow, beside what the target reported for it."""

from collections.abc import Mapping

import numpy as np

from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.numerics.bounded import Bounded
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.nodes import Node

Observed = Mapping[str, Array] | None
BASIS = "float32 roundings carried through the layer, from the input that it really received"


class Record:
    """Outputs are named `stage/layer.tensor`. Those that are `add`ed have one row for each time they were."""

    def __init__(self, stage: str, observed: Observed) -> None:
        self.stage = stage
        #: The reference runs by itself, and makes every free choice.
        self.alone = observed is None
        self._observed = observed or {}
        self._rows: dict[str, list[Expected]] = {}
        self._single: Outputs = {}
        self._order: dict[str, None] = {}

    def reported(self, name: str) -> Array | None:
        return self._observed.get(f"{self.stage}/{name}")

    def state(self, name: str, expected: Expected) -> None:
        """Put down an output that has no rows."""
        self._single[name], self._order[name] = expected, None

    def add(self, name: str, expected: Expected) -> Array | None:
        """Put down the next row, and return the target's."""
        rows, reported = self._rows.setdefault(name, []), self.reported(name)
        rows.append(expected)
        self._order[name] = None
        return None if reported is None else np.asarray(reported[len(rows) - 1]).reshape(expected.value.shape)

    def restate(self, name: str, grid: Grid) -> None:
        """Put down the grid that a tensor already lies on, at a place where a target may have a quantizer."""
        self.add(f"{name}_scale", Expected.exact(grid.scale, optional=True))
        self.add(f"{name}_zero_point", Expected.exact(grid.zero_point.astype(np.int32), optional=True))

    def follow(self, name: str, values: Bounded, expected: Expected | None = None) -> Bounded:
        """Put down the next row, and go on with the target's own, right or wrong. So a layer is judged alone."""
        reported = self.add(name, expected or values.expected(BASIS))
        return values if reported is None else Bounded.exact(reported).where(np.isfinite(reported), values)

    def follow_weights(self, node: Node, filters: Bounded, expected: Expected) -> Bounded:
        """As `follow`, for weights that are computed as filters and reported in the layer's own shape."""

        def shaped(values: Array) -> Array:
            return values.reshape(node.tensors["w"].shape)

        return self.follow(f"{node.name}.w", filters.moved(shaped), expected.moved(shaped)).moved(node.as_filters)

    def outputs(self) -> Outputs:
        return {
            f"{self.stage}/{name}": self._single[name] if name in self._single else Expected.stacked(self._rows[name])
            for name in self._order
        }


def context(values: Array) -> Expected:
    """What a target tells of its own choices. The judging rests on it, and does not judge it."""
    return Expected.exact(values, unjudged=np.ones(values.shape, bool), optional=True)


def closed(outputs: Outputs, observed: Observed) -> Outputs:
    """With a miss for whatever the target reported and had no cause to, such as the scale of no quantizer."""
    stray = {name: values for name, values in (observed or {}).items() if name not in outputs}
    return outputs | {name: Expected.exact(np.full(values.shape, np.nan)) for name, values in stray.items()}
