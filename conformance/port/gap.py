"""How two targets' outputs differ from each other."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from qconform.judge.verdict import number
from qconform.reference.core.compare import allowance, distance
from qconform.results.records import Number
from qconform.results.reply import Reply
from qconform.spec.case import Prepared


@dataclass(frozen=True)
class Gap:
    """Float noise within the bounds does not count."""

    elements: int = 0
    moved: int = 0
    largest: float = 0.0
    steps: int = 0
    #: The output and index of the largest difference, and each side's value there.
    place: tuple[str, list[int], Number, Number] | None = None

    @classmethod
    def between(cls, prepared: Prepared, source: Reply, destination: Reply) -> "Gap":
        shared = (name for name in prepared.truth if name in source.outputs and name in destination.outputs)
        return cls.total(cls._in_output(name, prepared, source, destination) for name in shared)

    @classmethod
    def total(cls, gaps: Iterable["Gap"]) -> "Gap":
        parts = [cls(), *gaps]
        worst = max(parts, key=lambda gap: gap.largest)
        elements, moved = sum(gap.elements for gap in parts), sum(gap.moved for gap in parts)
        return cls(elements, moved, worst.largest, max(gap.steps for gap in parts), worst.place)

    @classmethod
    def _in_output(cls, name: str, prepared: Prepared, source: Reply, destination: Reply) -> "Gap":
        expected, left, right = prepared.truth[name], source.outputs[name], destination.outputs[name]
        if not left.shape == right.shape == expected.value.shape:
            return cls(expected.value.size, 0 if np.array_equal(left, right) else expected.value.size)
        errors = distance(left, right)
        counts = errors > 2 * allowance(expected, prepared.case.tolerance)
        errors = np.where(counts if expected.unjudged is None else counts & ~expected.unjudged, errors, 0)
        if not errors.any():
            return cls(errors.size)
        index = np.unravel_index(errors.argmax(), errors.shape)
        with np.errstate(all="ignore"):
            steps = np.inf if expected.one_step is None else float((errors / expected.one_step).max())
        place = name, [int(i) for i in index], number(left[index]), number(right[index])
        moved = int(np.count_nonzero(errors))
        return cls(errors.size, moved, float(errors[index]), round(steps) if np.isfinite(steps) else 0, place)
