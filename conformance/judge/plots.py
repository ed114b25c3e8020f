"""The few points that a report needs to draw a result, taken before its tensors are dropped."""

from typing import Any

import numpy as np

from qconform.judge.search import Observation
from qconform.judge.verdict import number
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.expected import Expected
from qconform.results.records import DIFFERED, Number, Plot, Result

_POINTS = 40
_BINS = 9


def plots(result: Result, observation: Observation) -> list[Plot]:
    """For a difference, its worst output from up to three sides. A training curve is drawn whatever the verdict."""
    drawn: list[Plot | None] = []
    worst = result.worst if result.verdict in DIFFERED else None
    for name, actual in observation.actual.items():
        expected = observation.truth[name]
        if actual.shape != expected.value.shape or actual.size < 2:
            continue
        index = tuple(worst.index) if worst and worst.output == name else None
        if expected.along and len(actual) > 1 and (index is not None or expected.featured):
            drawn.append(_trajectory(name, expected, actual, index))
        elif index is not None:
            drawn += [_staircase(name, expected, actual, index, observation), _histogram(name, expected, actual)]
    return [plot for plot in drawn if plot]


def _numbers(values: Array) -> list[Number]:
    return [number(value) for value in values]


def _thinned(count: int) -> Array:
    return np.unique(np.linspace(0, count - 1, min(count, _POINTS)).round().astype(int))


def _trajectory(name: str, expected: Expected, actual: Array, index: tuple[int, ...] | None) -> Plot:
    times = _thinned(len(actual))
    element: Any = (times, *(index or (0,) * actual.ndim)[1:])
    series = {"expected": _numbers(expected.value[element]), "actual": _numbers(actual[element])}
    return Plot("lines", f"{name} after each {expected.along}", expected.along, _numbers(times + 1), series)


def _staircase(
    name: str, expected: Expected, actual: Array, index: tuple[int, ...], observation: Observation
) -> Plot | None:
    """The outputs for the inputs nearest to the worst one, in order. Neighbours may be one ulp apart."""
    prepared = observation.prepared
    x = prepared.inputs.get("x")
    per_tensor = not any(isinstance(value, list) for value in prepared.params.values())
    if x is None or not prepared.case.op.elementwise or not per_tensor or x.shape != actual.shape or name != "y":
        return None
    values, first = np.unique(x, return_index=True)
    middle = int(np.searchsorted(values, x[index]))
    near = first[max(middle - 6, 0) : middle + 7]
    series = {"expected": _numbers(expected.value.ravel()[near]), "actual": _numbers(actual.ravel()[near])}
    return Plot("steps", f"{name} around the worst input", "x, in order", _numbers(x.ravel()[near]), series)


def _histogram(name: str, expected: Expected, actual: Array) -> Plot | None:
    step = expected.one_step
    with np.errstate(all="ignore"):
        errors = f64(actual) - f64(expected.value)
        if step is not None:  # an error of less than half a step stays what it is
            errors = np.where(np.abs(errors) > step / 2, np.rint(errors / step), errors / step)
    errors = errors[np.isfinite(errors) & ~np.asarray(False if expected.unjudged is None else expected.unjudged)]
    if errors.size < _BINS:
        return None
    sizes, counts = np.unique(errors[errors != 0], return_counts=True)
    if len(sizes) >= _BINS:
        sizes, counts = map(np.concatenate, zip(_bins(errors[errors < 0]), _bins(errors[errors > 0]), strict=True))
    bars = sorted([(0.0, int(np.sum(errors == 0))), *zip(sizes.tolist(), counts.tolist(), strict=True)])
    label = "actual - expected" + ("" if step is None else ", in steps")
    x: list[Number] = [float(f"{size:.3g}") for size, _ in bars]
    return Plot("bars", f"errors of {name}", label, x, {"count": [count for _, count in bars]})


def _bins(errors: Array) -> tuple[Array, Array]:
    """The mean and the count of each bin that is not empty. The errors have one sign, so that 0 is a bar of its own."""
    places = np.ceil(np.abs(errors) / np.abs(errors).max(initial=0) * (_BINS // 2))
    _, bins, counts = np.unique(places, return_inverse=True, return_counts=True)
    return np.bincount(bins, errors / counts[bins]), counts
