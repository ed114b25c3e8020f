"""Running a user's ONNX model. The plugin does not show the tensors of its own graph, so they are made outputs."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import openvino

from qconform.adapters.api import Array, Call, Outputs, Unavailable
from qconform.adapters.frameworks.openvino.compiled import LAYERS, Node, compiled, in_words, kernels, read, values_of
from qconform.adapters.inspection.exposing import watch_by_outputs
from qconform.adapters.inspection.records import Kernel, Sight
from qconform.adapters.inspection.wire import served

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_UNWEIGHTED = ("QuantizeLinear", "Add", "Mul", "AveragePool", "Concat")
#: Of the largest output. One step of a 16-bit grid is 32 times as much.
_FEW_ULPS = 2.0**-21
_PLAIN = {"boolean", "f16", "bf16", "f32", "f64", *(f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64))}


@served
def run(call: Call, path: str, feeds: Outputs, changes: list[Outputs], settings: dict[str, Any]) -> list[Outputs]:
    model = _loaded(path, Path(path).stat().st_mtime_ns, call.variant)
    return [_outputs(model, feeds | change) for change in changes]


@served
def watch(call: Call, path: str, feeds: Outputs, wanted: list[str], settings: dict[str, Any]) -> Sight:
    if settings.get("provider", "cpu").lower() != "cpu":
        raise Unavailable("--provider: openvino is inspected on its CPU plugin only; leave the option out")
    untouched = _loaded(path, Path(path).stat().st_mtime_ns, call.variant)

    def outputs(file: str) -> Outputs:
        return _outputs(untouched if file == path else compiled(read(Path(file)), call.variant), feeds)

    nodes = kernels(untouched)
    counts = Counter(node.precision for node in nodes)
    types = ", ".join(f"{count} on {precision}" for precision, count in counts.most_common())
    sight, ran_on = watch_by_outputs(outputs, path, wanted), f"the CPU plugin (nodes: {types or 'none'})"
    if sight.disturbance and all(_same_codes(y, sight.values[name]) for name, y in outputs(path).items()):
        sight, ran_on = replace(sight, disturbance=""), f"{ran_on}, where exposing moved the last bits of float outputs"
    return replace(sight, kernels=_probed(path, nodes), providers=ran_on)


def _same_codes(untouched: Array, exposed: Array) -> bool:
    """A quantizer whose codes are exposed no longer merges with its dequantizer, which then rounds otherwise."""
    if untouched.dtype != np.float32 or untouched.shape != exposed.shape:
        return np.array_equal(untouched, exposed)
    noise = _FEW_ULPS * np.abs(untouched[np.isfinite(untouched)]).max(initial=0)
    return np.allclose(untouched, exposed, rtol=0, atol=noise, equal_nan=True)


def _probed(path: str, nodes: list[Node]) -> list[Kernel]:
    """The kernels of the file's nodes, each with the API under which the probes of its op run."""
    graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    by_name = {node.name or node.output[0]: node for node in graph.node}
    return [
        Kernel(name, node.kind, [], [], f"{_api(by_name[name], graph)}: {in_words([node])}")
        for node in nodes
        for name in dict.fromkeys(node.origins)
        if name in by_name and by_name[name].op_type in (_WEIGHTED if node.kind in LAYERS else _UNWEIGHTED)
    ]


def _api(node: onnx.NodeProto, graph: onnx.GraphProto) -> str:
    if node.op_type == "QuantizeLinear":
        return "QuantizeLinear, per tensor"
    if not any(item.name == "group" and item.i > 1 for item in node.attribute) or node.op_type != "Conv":
        return str(node.op_type)
    sources = {
        node.input[1],
        *(other.input[0] for other in graph.node if node.input[1] in other.output and other.input),
    }
    return "Conv" + ", depthwise" * any(w.name in sources and w.dims[1] == 1 for w in graph.initializer)


@functools.lru_cache(maxsize=3)
def _loaded(path: str, modified: int, variant: str) -> openvino.CompiledModel:
    return compiled(read(Path(path)), variant)


def _outputs(model: openvino.CompiledModel, feeds: Outputs) -> Outputs:
    """Every output of plain numbers, under each of its names. An input that nothing reads is gone from the model."""
    taken = {name for port in model.inputs for name in port.get_names()}
    results = model({name: values for name, values in feeds.items() if name in taken})
    plain = (port for port in model.outputs if port.get_element_type().get_type_name() in _PLAIN)
    return {name: values_of(port, results[port]) for port in plain for name in port.get_names()}
