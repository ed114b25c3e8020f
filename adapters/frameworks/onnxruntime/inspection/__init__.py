"""Running a user's model with every tensor exposed.

An extra output would stop the optimizer from fusing around it. So the untouched session writes out the graph that it
really runs, and it is that graph which gets the outputs, and runs with the optimizer off.
"""

from __future__ import annotations

import copy
import functools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.frameworks.onnxruntime import PROVIDERS
from qconform.adapters.frameworks.onnxruntime.inspection.graph import Wiring, attributes, in_file_order
from qconform.adapters.frameworks.onnxruntime.inspection.layers import float_nodes, quantized_nodes
from qconform.adapters.frameworks.onnxruntime.inspection.regions import (
    Regions,
    bodies,
    body_nodes,
    dropped_quantizers,
    every_node,
    inside,
    is_quantized,
    stored_shapes,
)
from qconform.adapters.frameworks.onnxruntime.session import session_options
from qconform.adapters.inspection.records import Bias, Node, Outline, Port, Trace, disturbance, has_nan
from qconform.adapters.inspection.wire import served

_FATAL_ONLY = 4


@served
def read(call: Call, path: str) -> Outline:
    model, _ = _load(path)
    wiring = Wiring(model.graph, Path(path).parent)
    ports = [_port(given) for given in model.graph.input if given.name not in wiring.constants]
    biases = [*_biases(wiring, ((node.name, node) for node in wiring.nodes))]
    if inner := [(name, node) for outer in model.graph.node for name, node, _ in inside(outer)]:
        biases += _biases(Wiring(_flattened(model.graph), Path(path).parent), inner)
    return Outline(ports, biases, is_quantized(model))


@served
def trace(call: Call, path: str, feeds: Outputs) -> Trace:
    loaded = _instrument(path, Path(path).stat().st_mtime_ns, call.variant)
    untouched, wiring = _run(loaded.untouched, feeds), copy.copy(loaded.wiring)
    wiring.values = wiring.values | feeds | _run(loaded.exposed, feeds)
    changed = disturbance(list(untouched.values()), [wiring.values[name] for name in untouched])
    dropped = dropped_quantizers(Wiring(loaded.original.graph, Path(path).parent), wiring)
    nodes = in_file_order([*quantized_nodes(wiring, loaded.regions), *dropped], loaded.original.graph)
    return Trace(list(feeds), _with_bodies(nodes, loaded, wiring), changed, has_nan(untouched.values()))


def _with_bodies(nodes: list[Node], loaded: _Instrumented, wiring: Wiring) -> list[Node]:
    """Put the nodes of each body behind its If, Loop or Scan, as the file has them where it does."""
    holders = {proto.output[0]: proto for proto in wiring.nodes if any(bodies(proto))}
    if not holders:
        return nodes
    sized = copy.deepcopy(loaded.original)
    for given in sized.graph.input:
        for size, actual in zip(given.type.tensor_type.shape.dim, wiring.shape(given.name) or (), strict=False):
            size.dim_value = actual
    graph = onnx.shape_inference.infer_shapes(sized).graph
    written = {proto.output[0]: proto for proto in graph.node if any(bodies(proto))}
    shapes, regions, found = stored_shapes(graph), Regions().add(graph), []
    for node in nodes:
        found.append(node)
        if node.writes and (name := node.writes[0]) in holders:
            proto, own = (written[name], regions) if name in written else (holders[name], loaded.regions)
            found += body_nodes(proto, own, lambda name: wiring.shape(name) or shapes.get(name))
    return found


def _flattened(graph: onnx.GraphProto) -> onnx.GraphProto:
    """With the nodes and stored tensors of its bodies as its own. It cannot run, but shows what is connected."""
    nodes = list(every_node(graph.node))
    stored = [tensor for node in nodes for _, body in bodies(node) for tensor in body.initializer]
    return helper.make_graph(nodes, "flat", graph.input, graph.output, [*graph.initializer, *stored])


@served
def trace_float(call: Call, path: str, feeds: Outputs, replaced: Outputs) -> Trace:
    model, _ = _load(path)
    wiring, cut = Wiring(model.graph, Path(path).parent), onnx.ModelProto()
    cut.CopyFrom(model)
    for node in cut.graph.node:
        node.input[:] = [f"{name} replaced" if name in replaced else name for name in node.input]
    given = {f"{name} replaced": values for name, values in replaced.items()}
    cut.graph.input.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in given)
    _expose(cut, wiring.computed)
    wiring.values |= feeds | _run(_session(cut, "unoptimized", Path(path).parent), feeds | given)
    return Trace(list(feeds), float_nodes(wiring))


class _Instrumented(NamedTuple):
    original: onnx.ModelProto
    untouched: onnxruntime.InferenceSession
    exposed: onnxruntime.InferenceSession
    wiring: Wiring
    regions: Regions


@functools.lru_cache(maxsize=1)
def _instrument(path: str, modified: int, variant: str) -> _Instrumented:
    """Both sessions serve every sample."""
    original, renamed = _load(path)
    with tempfile.TemporaryDirectory(prefix="qconform-", ignore_cleanup_errors=True) as scratch:
        saved = Path(scratch, "optimized.onnx")
        if renamed:
            _session(original, variant, Path(path).parent, saved)
        untouched = _session(path, variant, Path(path).parent, None if renamed else saved)
        model = onnx.load(saved, load_external_data=False)
        wiring = Wiring(model.graph, saved.parent)
        for name in wiring.constants:  # while their file is there
            wiring.value(name)
        _expose(model, wiring.computed)
        exposed = _session(model, "unoptimized", saved.parent)
        return _Instrumented(original, untouched, exposed, wiring, Regions().add(model.graph))


def _load(path: str) -> tuple[onnx.ModelProto, bool]:
    """The model with a name for every node, and whether any had to be added."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    if not model.graph.node or not model.opset_import:
        raise ValueError("it has no nodes, or no opset")
    nameless = [node for node in model.graph.node if not node.name]
    taken = {node.name for node in model.graph.node}
    for node in nameless:
        node.name = f"{node.op_type}/{node.output[0]}" if node.output[0] in taken else node.output[0]
    return model, bool(nameless)


def _port(given: onnx.ValueInfoProto) -> Port:
    tensor = given.type.tensor_type
    shape = [size.dim_value if size.dim_value > 0 else size.dim_param or "any" for size in tensor.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if tensor.elem_type else "object"
    return Port(given.name, dtype, shape if tensor.HasField("shape") else None)


def _biases(wiring: Wiring, nodes: Iterable[tuple[str, onnx.NodeProto]]) -> Iterator[Bias]:
    for layer, node in nodes:
        scale = None
        if node.op_type in ("QLinearConv", "QGemm"):
            bias = wiring.input(node, 8 if node.op_type == "QLinearConv" else 6)
            x_scale, w_scale = wiring.input(node, 1), wiring.input(node, 4)
        elif node.op_type in ("Conv", "ConvTranspose", "Gemm") and len(node.input) == 3:
            x, w, b = (wiring.producer(name, "DequantizeLinear") for name in node.input)
            if not (x and w and b):
                continue
            bias, x_scale, w_scale = wiring.input(b, 0), wiring.input(x, 1), wiring.input(w, 1)
            if all(attributes(node).get(factor, 1) == 1 for factor in ("alpha", "beta")):
                scale = wiring.input(b, 1)
        else:
            continue
        if bias is not None and bias.dtype == np.int32 and x_scale is not None and w_scale is not None:
            yield Bias(layer, bias, scale, x_scale, w_scale)


def _expose(model: onnx.ModelProto, names: Iterable[str]) -> None:
    present = {output.name for output in model.graph.output}
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names if name not in present)


def _session(model: Any, variant: str, folder: Path, saved: Path | None = None) -> onnxruntime.InferenceSession:
    """`model` is a path, or a model whose external weights lie in `folder`."""
    options = session_options(variant)
    options.log_severity_level = _FATAL_ONLY
    if saved:
        options.optimized_model_filepath = str(saved)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    if not isinstance(model, str):
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
        model = model.SerializeToString()
    return onnxruntime.InferenceSession(model, options, [PROVIDERS["cpu"]], enable_fallback=0)


def _run(session: onnxruntime.InferenceSession, feeds: Outputs) -> dict[str, Array]:
    """Every output that is a tensor of plain numbers."""
    outputs = session.get_outputs()
    plain = (
        "float",
        "float16",
        "double",
        "bool",
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
    names = [output.name for output in outputs if output.type in {f"tensor({name})" for name in plain}]
    return dict(zip(names, session.run(names, feeds), strict=False))
