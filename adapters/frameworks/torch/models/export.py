from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from qconform.adapters.api import Array, Call, Outputs, needs, supported_if
from qconform.adapters.arguments.models import Layer, Wishes, model_and_wishes, staged, state_of
from qconform.adapters.drivers.subworker import load_afresh
from qconform.adapters.drivers.workflows import train_and_evaluate
from qconform.adapters.frameworks.torch import get, put, select
from qconform.adapters.frameworks.torch.models import eager

_APIS = {
    "torchscript": "torch.jit.script",
    "torchscript-traced": "torch.jit.trace",
    "pt2e": "torch.export.save",
    "onnx": "torch.onnx.export, ONNX Runtime unoptimized",
    "onnx-optimized": "torch.onnx.export, ONNX Runtime optimized",
}


def export(call: Call, x: Array, route: str, converted: bool, **arguments: Any) -> Outputs:
    supported_if(route in _APIS, f"it does not export to {route}")
    if converted:
        eager.on_the_cpu(call)
    select(call)
    model, wishes = model_and_wishes(**arguments)
    graph = call.variant == "pt2e"
    supported_if(not (graph and route.startswith("torchscript")), "a PT2E graph is saved by torch.export")
    if route.startswith("onnx"):
        supported_if(call.device == "cpu", "the exported file is run by ONNX Runtime's CPU provider")
        for package in ("onnx", "onnxruntime", *["onnxscript"] * graph):
            needs(package)
    call.using(f"{'prepare_qat_pt2e' if graph else 'prepare_qat'}{', converted' * converted}, {_APIS[route]}")
    network, trace = _trained(call, model, wishes, x, converted)
    example, batch = put(call, x[0]), put(call, x[-1])
    before = {**staged("before", [state_of(model, trace, folded=True)]), "before/y": get(call, network(batch))}
    before["before/integer_bias"] = np.array(int(converted and call.variant == "qnnpack"))
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.pt2" if route == "pt2e" else "model"))
        if route.startswith("onnx"):
            torch.onnx.export(network, (example,), path, dynamo=graph)
            return before | load_afresh(
                call, "onnxruntime.export", "onnxruntime", x[-1], path=path, optimized=route != "onnx"
            )
        if route == "pt2e":
            torch.export.save(torch.export.export(network, (example,)), path)
        else:
            (torch.jit.script(network) if route == "torchscript" else torch.jit.trace(network, example)).save(path)
        return before | load_afresh(call, "torch.models.export", "torch", x[-1], path=path)


def _trained(call: Call, model: list[Layer], wishes: Wishes, x: Array, converted: bool) -> tuple[nn.Module, Outputs]:
    workflow: Any
    if call.variant == "pt2e":
        from qconform.adapters.frameworks.torch.models.graphs import Graph

        workflow = Graph(call, model, wishes, x[0])
    else:
        workflow = eager.Eager(call, model, eager.qconfig_for(call, wishes))
    trace = train_and_evaluate(workflow, x)[-1]
    if not converted:
        return workflow.network, trace
    network, grids = workflow.converted(x[-1])
    for name in trace:
        if name.endswith(".y_scheme") and call.variant != "pt2e":
            trace[name][1] = 255  # a converted module keeps its scale, and uses every code of its type
    return network, trace | grids


def load(call: Call, x: Array, path: str) -> Outputs:
    """In a process of its own."""
    select(call)
    network = torch.export.load(path).module() if path.endswith(".pt2") else torch.jit.load(path)
    return {"y": get(call, network(put(call, x)))}
