"""Where the elements lie that an arithmetic misses, in words."""

from collections.abc import Iterator

import numpy as np

from qconform.judge.inference.samples import visits
from qconform.judge.search import NONE, Choice, Observation
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.compare import misses
from qconform.reference.core.expected import Expected
from qconform.reference.core.rules import Rules

#: A region is named if so many misses would all lie in it by chance no more often than this.
_CHANCE = 1e-3
_BESIDE_A_TIE = (1e-3, 1e-2, 0.1)


def pattern(observation: Observation, choice: Choice) -> str:
    """The smallest region that holds every miss of the output that has the most, and their direction."""
    predicted, tolerance = observation.under(Rules(choice)), observation.prepared.case.tolerance
    wrong = {
        name: misses(predicted[name], actual, tolerance, observation.truth[name].unjudged)
        for name, actual in observation.actual.items()
        if predicted[name].value.shape == actual.shape == observation.truth[name].value.shape
    }
    name = max(wrong, key=lambda name: wrong[name].sum(), default="")
    if not name or not wrong[name].any():
        return ""
    marks, count = wrong[name], int(wrong[name].sum())
    with np.errstate(all="ignore"):
        regions = [*_places(marks), *(_values(observation, predicted[name]) if name == "y" else ())]
        holding = [(float(region.mean()), words) for words, region in regions if region[marks].all()]
        errors = (f64(observation.actual[name]) - f64(predicted[name].value))[marks]
    share, where = min(holding, key=lambda item: item[0], default=(1.0, ""))
    parts = [f"only {name}"] * (len(wrong) > 1 and not any(other.any() for key, other in wrong.items() if key != name))
    parts += [where] * (share**count <= _CHANCE)
    if 0.5**count <= _CHANCE:
        parts += [f"all too {side}" for side, sign in (("high", 1), ("low", -1)) if (sign * errors > 0).all()]
    return ", ".join(parts)


def _places(marks: Array) -> Iterator[tuple[str, Array]]:
    nouns = {4: ("image", "channel", "row", "column"), 2: ("row", "channel"), 1: ("element",)}.get(marks.ndim)
    indices: tuple[Array, ...] = np.indices(marks.shape, sparse=True)
    for axis, index in enumerate(indices):
        noun, places = nouns[axis] if nouns else f"axis-{axis} slice", np.nonzero(marks)[axis]
        first, last = int(places.min()), int(places.max())
        for side, count, region in (
            ("last", marks.shape[axis] - first, index >= first),
            ("first", last + 1, index <= last),
        ):
            words = f"the {side} {noun}" if count == 1 else f"the {side} {count} {noun}s"
            yield words, np.broadcast_to(region, marks.shape)
    if marks.ndim == 4:
        depth = np.minimum(*(np.minimum(indices[axis], marks.shape[axis] - 1 - indices[axis]) for axis in (2, 3)))
        yield from (("the border", np.broadcast_to(depth < width, marks.shape)) for width in (1, 2, 3))
    if marks.ndim > 1:
        first = int(np.flatnonzero(marks)[0])
        if marks.size - first < marks.shape[-1] * 4:
            yield f"the last {marks.size - first} elements", np.arange(marks.size).reshape(marks.shape) >= first


def _values(observation: Observation, y: Expected) -> Iterator[tuple[str, Array]]:
    arguments, values = observation.prepared.arguments, y.value
    if values.dtype.kind in "iu" and "qmin" in arguments:
        yield "saturated values", (values <= arguments["qmin"]) | (values >= arguments["qmax"])
    zero = arguments.get("y_zero_point", 0)
    yield from (("negative values", values <= zero), ("positive values", values >= zero))
    found = [] if observation.prepared.case.op.observes else visits(observation.prepared, NONE)[0]
    if len(found) == 1 and found[0].steps.size == values.size:
        gap = np.abs(found[0].steps % 1 - 0.5).reshape(values.shape)
        yield "exact ties", gap == 0
        yield from ((f"values within {limit:g} of a tie", gap <= limit) for limit in _BESIDE_A_TIE)
