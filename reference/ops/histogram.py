"""Observers that choose a range from a histogram."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from qconform.reference.blocks.observer import check_stream, checked_scheme
from qconform.reference.conventions.observers.binning import Histogram, binned, bins_of_magnitudes
from qconform.reference.conventions.observers.calibration import Scheme, symmetric_scale
from qconform.reference.conventions.observers.clipping import percentile_thresholds
from qconform.reference.conventions.observers.least_squares import Choice, least_squares
from qconform.reference.conventions.observers.schedule import Events, Schedule
from qconform.reference.conventions.observers.signed_divergence import least_divergence
from qconform.reference.conventions.observers.tracking import Range
from qconform.reference.core.arguments import require, require_choice
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import DERIVED, op
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.floats import gamma
from qconform.reference.tensors.grid import CodeType, complete_range

Method = Literal["l2", "percentile", "kl"]

MOST_BINS = 1 << 14


@op(inputs={"x": "float32"}, complete=complete_range)
def observe_histogram(
    x: Array,
    *,
    method: Method,
    dtype: CodeType,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    symmetric: bool = False,
    bins: int = 2048,
    percentile: float = 99.999,
    events: Events = None,
    rules: Rules,
    observed: Mapping[str, Array] | None,
) -> Outputs:
    """Count all finite values so far in equal bins, and choose a range by least error, percentile or divergence.

    After each batch, the histogram runs from `min` to `max`, and `cumulative` counts the values in each bin or
    below it. `percentile` and `kl` count magnitudes from 0. The other outputs are those of `observe_minmax`.

    >>> out = observe_histogram(x=[[1, -2, 3, 8]], method="percentile", percentile=75, bins=4, dtype="int8",
    ...                         symmetric=True)
    >>> out["cumulative"].tolist(), round(127 * float(out["scale"][0]), 4)
    ([[1.0, 3.0, 3.0, 4.0]], 3.0)
    """
    check_stream(x)
    scheme = checked_scheme(qmin, qmax, symmetric)
    _check(method, scheme, bins, percentile)
    rows = []
    for index, histogram in enumerate(_histograms(f64(x), bins, method != "l2", events, rules)):
        seen = {name: output[index] for name, output in (observed or {}).items()}
        rows.append(_row(histogram, seen, method, percentile, scheme, rules))
    return {name: _stacked([row[name] for row in rows]) for name in rows[0]}


def _check(method: Method, scheme: Scheme, bins: int, percentile: float) -> None:
    require_choice("method", method, get_args(Method))
    require(method == "l2" or scheme.symmetric, "symmetric", f"{method} clips magnitudes; set it to true")
    fewest = scheme.qmax - scheme.middle + 1 if method == "kl" else 2
    require(fewest <= bins <= MOST_BINS, "bins", f"{bins} is out of range for {method}; give {fewest} to {MOST_BINS}")
    require(0 < percentile <= 100, "percentile", f"{percentile} is no percentile; give more than 0, up to 100")


def _histograms(values: Array, bins: int, of_magnitudes: bool, events: Events, rules: Rules) -> Iterator[Histogram]:
    schedule = Schedule.of(events, len(values), rules)
    for life in schedule.lives():
        histogram = Histogram(bins, np.zeros(0))
        for index in life:
            if schedule.observed[index] and not schedule.empty[index]:
                histogram = histogram.adding(values[index].ravel(), of_magnitudes, rules)
            yield rules[bins_of_magnitudes](histogram) if of_magnitudes else histogram


def _row(
    histogram: Histogram, seen: Mapping[str, Array], method: Method, percentile: float, scheme: Scheme, rules: Rules
) -> Outputs:
    """The state after one batch. The range is judged on the target's own counts, which are judged themselves."""
    counted = histogram.cumulative()
    cumulative = counted.value
    if "cumulative" in seen and _is_cumulative(seen["cumulative"]):
        cumulative = f64(seen["cumulative"])
    chosen = (float(seen["scale"]), float(seen["zero_point"])) if {"scale", "zero_point"} <= set(seen) else None

    def choose() -> Outputs:
        if method == "l2":
            return rules[least_squares](histogram, cumulative, scheme, chosen, rules)
        if method == "percentile":
            thresholds = percentile_thresholds(cumulative, percentile, rules)
        else:
            thresholds = rules[least_divergence](histogram, cumulative, scheme.qmax - scheme.middle, rules)
        return _clipped_at(thresholds, histogram, scheme, chosen, rules)

    if histogram.values.any():
        counted, parameters = rules[binned](histogram.span, counted, choose)
    else:
        parameters = {
            "scale": Expected.exact(f32(0), unjudged=np.asarray(True)),
            "zero_point": Expected.exact(np.asarray(scheme.middle, np.int32), unjudged=np.asarray(True)),
        }

    unseen = np.asarray(histogram.values.size == 0)
    edge_error = histogram.noise if histogram.rebinnings else 0.0
    basis = "values that re-binning or float32 edges can move across this edge"
    return {
        "min": Expected.within(f32(histogram.span[0]), edge_error, "6 float32 roundings of an edge", unjudged=unseen),
        "max": Expected.within(f32(histogram.span[1]), edge_error, "6 float32 roundings of an edge", unjudged=unseen),
        "cumulative": replace(counted, basis=basis),
        **parameters,
        **{f"forward_{name}": _as_reported(output, seen.get(name)) for name, output in parameters.items()},
    }


def _is_cumulative(counts: Array) -> bool:
    return bool(0 < counts[-1] < np.inf and (np.diff(counts, prepend=0) >= 0).all())


def _clipped_at(
    thresholds: list[float], histogram: Histogram, scheme: Scheme, chosen: Choice | None, rules: Rules
) -> Outputs:
    """Parameters for the first threshold, or for the one of its equals that the target took."""
    lengths = f64([histogram.span[0], histogram.bin_width])
    first, per_bin = rules[symmetric_scale](Range(-lengths, lengths), scheme).tolist()
    scales = [first + bins * per_bin for bins in thresholds]
    taken = scales[0] if chosen is None else min(scales, key=lambda scale: abs(scale - chosen[0]))
    bound = per_bin * (0.5 + gamma(8) * histogram.bins) + gamma(8) * abs(first)
    return {
        "scale": Expected.within(f32(taken), bound, "half a bin, and 8 float32 roundings"),
        "zero_point": Expected.exact(np.asarray(scheme.middle, np.int32)),
    }


def _as_reported(parameter: Expected, reported: Array | None) -> Expected:
    """The forward pass must use what the target reports, whichever range it chose."""
    if reported is None or not np.isfinite(reported):
        return parameter
    if parameter.value.dtype.kind != "f":
        return Expected.exact(np.asarray(reported).astype(np.int32), unjudged=parameter.unjudged)
    basis = "the reported scale, and 3 float32 roundings"
    return Expected.within(f32(reported), gamma(3) * abs(float(reported)), basis, unjudged=parameter.unjudged)


def _stacked(rows: list[Expected]) -> Expected:
    bases = [row.basis for row in rows]
    each = "; ".join(f"batch {index}: {basis}" for index, basis in enumerate(bases) if basis)
    return replace(Expected.stacked(rows), basis=max(bases) if len(set(bases) - {""}) < 2 else each)
