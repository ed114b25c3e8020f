"""DynamicQuantizeLinear keeps no state, so after each batch it is given all the batches so far."""

from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if, trajectory
from qconform.adapters.frameworks.onnxruntime.graph import Graph
from qconform.adapters.frameworks.onnxruntime.session import Session


def observe_minmax(
    call: Call, x: Array, dtype: str, qmin: int, qmax: int, symmetric: bool, axis: int | None, **options: Any
) -> Outputs:
    plain = (dtype, qmin, qmax, symmetric, axis) == ("uint8", 0, 255, False, None)
    implemented_if(plain, "use the calibrators, for other grids than all of uint8")
    for name, value in options.items():
        implemented_if(value is None or value is False, f"use the calibrators, for `{name}`")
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
