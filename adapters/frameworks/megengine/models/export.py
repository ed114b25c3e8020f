from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from megengine import jit
from megengine.core.tensor import megbrain_graph
from megengine.utils import comp_graph_tools

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.models import Layer, model_and_wishes, staged, state_of
from qconform.adapters.drivers.subworker import load_afresh
from qconform.adapters.drivers.workflows import train_and_evaluate
from qconform.adapters.frameworks.megengine import device_of, get, on_any_device, put
from qconform.adapters.frameworks.megengine.models.network import check_batch
from qconform.adapters.frameworks.megengine.models.workflow import Workflow, qconfig_for


def export(call: Call, x: Array, route: str, converted: bool, **arguments: Any) -> Outputs:
    supported_if(route in ("dump", "dump-nchw4"), f"it does not export to {route}")
    (model, wishes), blocked = model_and_wishes(**arguments), route == "dump-nchw4"
    check_batch(model, x)
    qconfig = qconfig_for(wishes)
    call.using(f"megengine.jit.trace.dump{', enable_nchw4' * blocked}")
    with on_any_device(call):
        return _dump(call, model, Workflow(call, model, qconfig), x, converted, blocked)


def _dump(call: Call, model: list[Layer], workflow: Workflow, x: Array, converted: bool, blocked: bool) -> Outputs:
    state = state_of(model, train_and_evaluate(workflow, x)[-1], folded=True)
    network = workflow.converted() if converted else workflow.network
    before = {**staged("before", [state]), "before/y": get(call, network(put(call, x[-1])))}
    before["before/integer_bias"] = np.array(int(converted))

    traced = jit.trace(lambda data: network(data), capture_as_const=True)
    traced(put(call, x[0]))
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.mge"))
        traced.dump(path, arg_names=["x"], optimize_for_inference=True, enable_nchw4=blocked)
        return before | load_afresh(call, "megengine.models.export", "megengine", x[-1], path=path, blocked=blocked)


def load(call: Call, x: Array, path: str, blocked: bool) -> Outputs:
    """In a process of its own."""
    graph = comp_graph_tools.GraphInference(path)
    [y] = graph.run(x).values()
    for output in graph._origin_outputs:
        call.ran_on(device_of(output.comp_node))
    if not blocked:
        return {"y": y}
    operators = comp_graph_tools.get_oprs_seq(megbrain_graph.load_graph(path).output_vars_list)
    convolutions = [item for item in operators if "Conv" in item.type]
    return {"y": y, "exported/blocked": np.array(int(all("NCHW4" in item.params for item in convolutions)))}
