"""The MinMax calibrator; and in an optimized session, which no calibrator uses, DynamicQuantizeLinear."""

from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, supported_if, trajectory
from qconform.adapters.drivers.streams import Events
from qconform.adapters.frameworks.onnx_graph import Graph
from qconform.adapters.frameworks.onnxruntime.calibration import Grid, calibrated
from qconform.adapters.frameworks.onnxruntime.session import Session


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
