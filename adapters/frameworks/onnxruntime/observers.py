"""The calibrators; and in an optimized session, which none of them uses, DynamicQuantizeLinear."""

from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, supported_if, trajectory
from qconform.adapters.drivers.streams import Events
from qconform.adapters.frameworks.onnxruntime.calibration import Grid, calibrated
from qconform.adapters.frameworks.onnxruntime.session import Session
from qconform.adapters.graphs.builder import Graph


def observe_minmax(call: Call, x: Array, axis: int | None, events: Events, **scheme: Any) -> Outputs:
    plain = scheme == {"dtype": "uint8", "qmin": 0, "qmax": 255, "symmetric": False} and axis is None and not events
    if plain and call.variant == "optimized":
        return _on_the_fly(call, x)
    return _calibrate(call, x, axis, events, Grid(**scheme))


def observe_ema(
    call: Call, x: Array, momentum: float, axis: int | None, group_size: int | None, events: Events, **scheme: Any
) -> Outputs:
    supported_if(group_size is None, "its calibrators have no groups")
    return _calibrate(call, x, axis, events, Grid(**scheme), moving_average=True, averaging_constant=1 - momentum)


def _calibrate(call: Call, x: Array, axis: int | None, events: Events, grid: Grid, **options: Any) -> Outputs:
    """The calibrator finds the channels of a batch on its axis 1."""
    stream = x if axis is None else np.moveaxis(x, 1 + axis % (x.ndim - 1), 1)[:, None]
    rows = []
    for _, *ends in calibrated(call, "MinMax", stream, events, grid, per_channel=axis is not None, **options):
        low, high = (end.reshape(() if axis is None else -1) for end in ends)
        rows.append({"min": low, "max": high, **grid.parameters(low, high)})
    return trajectory(rows)


def _on_the_fly(call: Call, x: Array) -> Outputs:
    """DynamicQuantizeLinear keeps no state, so after each batch it is given all the batches so far."""
    supported_if(call.device == "cpu", "DynamicQuantizeLinear has a CPU kernel only")
    call.using("DynamicQuantizeLinear")
    for name in ("min", "max"):
        call.omit(name, "DynamicQuantizeLinear does not yield the range")
    for name in ("forward_scale", "forward_zero_point"):
        call.omit(name, "DynamicQuantizeLinear is given all batches at once, so no batch has a forward pass")
    return trajectory([_parameters(call, x[: count + 1]) for count in range(len(x))])


def _parameters(call: Call, batches: Array) -> Outputs:
    graph = Graph()
    _, *grid = graph.node_with_outputs(3, "DynamicQuantizeLinear", graph.fed(batches))
    session = Session(call, graph, grid)
    session.require(["DynamicQuantizeLinear"])
    return dict(zip(("scale", "zero_point"), session.run(), strict=True))


def observe_histogram(
    call: Call, x: Array, method: str, bins: int, percentile: float, events: Events, **scheme: Any
) -> Outputs:
    supported_if(method != "l2", "its calibrators choose by percentile or by divergence")
    grid, is_signed = Grid(**scheme), method == "kl"
    if is_signed:  # it counts signed values, so the same bins and levels are there twice
        levels = scheme["qmax"] - scheme["qmin"] + 1
        states = calibrated(call, "Entropy", x, events, grid, num_bins=2 * bins, num_quantized_bins=levels + levels % 2)
    else:
        states = calibrated(call, "Percentile", x, events, grid, num_bins=bins, percentile=percentile)
    rows = []
    for calibrator, low, high in states:
        counts, edges, *_ = calibrator.collector.get_histogram_dict()["x"]
        if is_signed:
            counts, edges = counts[bins:] + counts[bins - 1 :: -1], np.array([0, edges[-1]])
        histogram = {"min": edges[0], "max": edges[-1], "cumulative": np.cumsum(counts, dtype=np.float64)}
        rows.append(histogram | grid.parameters(low, high))
    return trajectory(rows)
