"""Choosing the range of least squared error."""

import bisect
import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qconform.reference.conventions.observers.binning import Histogram
from qconform.reference.conventions.observers.calibration import Scheme, choose_parameters
from qconform.reference.conventions.observers.tracking import Range
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.rules import Rules, Step

#: A range passes if its squared error is within one decibel of the best range's.
ALLOWED_EXCESS = 10**0.1

#: Candidate scales lie 1.1% apart, from the one that clips nothing down to a 256th of it.
_SHRINKINGS = 2.0 ** (-np.arange(513) / 64)
_TRIMMED_SHARE = 1e-5
#: The relative error of a float32 sum of differences of cubes, within which a greedy search may stop or go on.
_STOP_NOISE = 1e-4

Choice = tuple[float, float]


def squared_error(values: Array, scale: Array, zero_point: Array, scheme: Scheme) -> Array:
    """The mean over sorted `values` of what clipping takes off, squared, plus scale^2 / 12 for rounding.

    Rounding is counted at its expected size, so that no grid wins by happening to meet the samples.
    """
    sums, squares = np.append(0.0, np.cumsum(values)), np.append(0.0, np.cumsum(values**2))
    low, high = (scheme.qmin - zero_point) * scale, (scheme.qmax - zero_point) * scale
    i, j = np.searchsorted(values, low), np.searchsorted(values, high)
    under = squares[i] - 2 * low * sums[i] + i * low**2
    over = squares[-1] - squares[j] - 2 * high * (sums[-1] - sums[j]) + (len(values) - j) * high**2
    return f64((under + over) / len(values) + scale**2 / 12)


@functools.lru_cache(maxsize=32)
def _best(packed: bytes, scheme: Scheme) -> tuple[float, int, float]:
    """The best scale, zero point and error, by trying every zero point with every candidate scale."""
    values = np.frombuffer(packed)
    below, above = max(-values[0], 0.0), max(values[-1], 0.0)
    if scheme.symmetric:
        widest, zero_points = max(below, above) / (scheme.qmax - scheme.middle), np.array([scheme.middle])
    else:
        widest, zero_points = (below + above) / max(scheme.steps - 1, 1), np.arange(scheme.qmin, scheme.qmax + 1)
    errors = squared_error(values, widest * _SHRINKINGS, zero_points[:, None], scheme)
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return float(widest * _SHRINKINGS[column]), int(zero_points[row]), float(errors[row, column])


@Step
def least_squares(
    histogram: Histogram, cumulative: Array, scheme: Scheme, chosen: Choice | None, rules: Rules
) -> Outputs:
    """The best parameters, with bounds that admit the `chosen` ones if they are nearly as good."""
    scale, zero_point, least = _best(histogram.values.tobytes(), scheme)
    passing, basis = (scale, float(zero_point)), ""
    if chosen is not None and least > 0 and 0 < chosen[0] < np.inf and chosen[1] in _zero_points(scheme):
        excess = float(squared_error(histogram.values, f64(chosen[0]), f64(chosen[1]), scheme)) / least
        basis = f"the squared error is {excess:.3g} times the best range's, and up to {ALLOWED_EXCESS:.3g} passes"
        if excess <= ALLOWED_EXCESS:
            passing = chosen
    return {
        "scale": Expected.within(f32(scale), abs(passing[0] - float(f32(scale))), basis),
        "zero_point": Expected.exact(np.asarray(zero_point, np.int32), basis=basis).or_else(f64(passing[1])),
    }


def _zero_points(scheme: Scheme) -> range:
    if scheme.symmetric:
        return range(scheme.middle, scheme.middle + 1)
    return range(scheme.qmin, scheme.qmax + 1)


@Step
def search_levels(scheme: Scheme) -> int:
    return scheme.steps + 1


@search_levels.convention(
    "range-search-assumes-256-levels", fault=True, advice="Use this observer with the full 8-bit range only."
)
def _eight_bits(scheme: Scheme) -> int:
    """The range is chosen for 256 levels whatever qmin and qmax are, so a narrower grid gets too wide a range."""
    return 256


@least_squares.convention("range-trimmed-greedily", redefines=True)
def _greedy(histogram: Histogram, cumulative: Array, scheme: Scheme, chosen: Choice | None, rules: Rules) -> Outputs:
    """Bins are trimmed from whichever end loses more of them for 0.001% of the data, until the error of an affine
    grid first rises. That can stop far from the best range, and often trims one end only."""
    stops = np.array(_greedy_stops(cumulative.tobytes(), rules[search_levels](scheme)), np.float64)
    low, high = histogram.span[0] + histogram.bin_width * stops.T[:, :, None]
    noise = np.full_like(low, histogram.noise)
    options = choose_parameters(Range(low, high), Range(noise, noise), scheme, rules)
    nearest = 0
    if chosen is not None:
        apart = np.abs(options["scale"].value / chosen[0] - 1) + np.abs(options["zero_point"].value - chosen[1]) * 1e-6
        nearest = int(np.nan_to_num(apart).argmin())
    taken = {name: option.moved(lambda values: values[nearest, 0]) for name, option in options.items()}
    return {name: replace(option, basis="", unjudged=None) for name, option in taken.items()}


@functools.lru_cache(maxsize=256)
def _greedy_stops(packed: bytes, levels: int) -> list[tuple[int, int]]:
    """The edges at which the search can stop, with its sums in either precision."""
    cumulative = np.frombuffer(packed)
    counts = np.diff(cumulative, prepend=0.0)
    stops = []
    for precision in (np.float32, np.float64):
        least, edges = np.inf, (0, len(counts))
        for trimmed in _trimmings(cumulative.astype(precision)):
            error = _binned_error(counts, *trimmed, levels)
            if error > least * (1 - _STOP_NOISE):
                stops.append(edges)
            if error > least * (1 + _STOP_NOISE):
                break
            least, edges = error, trimmed
        else:
            stops.append(edges)
    return stops


def _trimmings(cumulative: Array) -> Iterator[tuple[int, int]]:
    sums, rounded = cumulative.tolist(), cumulative.dtype.type
    first, last, under, upto = 0, len(sums) - 1, 0.0, 1.0
    while under < upto and first < last:
        left = bisect.bisect_left(sums, float(rounded((under + _TRIMMED_SHARE) * sums[-1])), first, last)
        right = bisect.bisect_right(sums, float(rounded((upto - _TRIMMED_SHARE) * sums[-1])), first + 1, last + 1) - 1
        before = first, last
        if left - first > last - right:
            first, under = left, under + _TRIMMED_SHARE
        else:
            last, upto = right, upto - _TRIMMED_SHARE
        if (first, last) != before:
            yield first, last + 1


def _binned_error(counts: Array, start: int, end: int, levels: int) -> float:
    """The squared error of moving evenly filled bins to the middles of `levels` equal cells between two edges."""
    cell = (end - start) / levels
    edges = np.arange(len(counts) + 1) - start
    cells = np.clip(np.floor(edges / cell), 0, levels - 1)
    integral = cells * cell**3 / 12 + (edges - (cells + 0.5) * cell) ** 3 / 3
    return float(counts @ np.diff(integral))
