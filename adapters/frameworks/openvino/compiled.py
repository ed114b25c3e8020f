"""Compiling and running a model as a variant does, with a record of the kernels that ran.

The plugin decides for itself whether a quantized layer runs on integers, in float32 or in bfloat16, and says
nothing. So each result's API names the type that the compiled graph really computes in.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openvino

from qconform.adapters.api import Array, Call, implemented_if, supported_if
from qconform.adapters.frameworks.openvino import THREADS
from qconform.adapters.graphs.builder import Graph

_SETTINGS = {"float32": {"INFERENCE_PRECISION_HINT": "f32"}, "default": {}}
_ONLY_MOVE_DATA = ("Input", "Const", "Output", "Reorder", "Reshape", "Convert")
#: These compute in floats, whatever type they read.
_ELEMENTWISE = ("Subgraph", "Eltwise", "FakeQuantize")
_TYPES = {"i8": "integers", "u8": "integers", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
LAYERS = ("Convolution", "Deconvolution", "FullyConnected", "MatMul")
_FACTS = ("layerType", "primitiveType", "runtimePrecision", "originalLayersNames")
_CORE = openvino.Core()


class Node(NamedTuple):
    """A node of the compiled graph."""

    kind: str
    #: The type that its kernel computes in, such as `i8`, `f32` or `bf16`. For an elementwise node, that of its input.
    precision: str
    #: The names of the model's nodes that it stands for.
    origins: tuple[str, ...]


def require_plain_layout(is_plain: bool) -> None:
    supported_if(is_plain, "the plugin chooses the layout itself")


def require_whole_range(is_whole: bool) -> None:
    """Its own FakeQuantize has any number of levels, but ONNX's QuantizeLinear uses every code of its type."""
    implemented_if(is_whole, "narrow the range of codes")


def read(content: bytes | Path) -> openvino.Model:
    """An ONNX model, as OpenVINO's own front end translates it."""
    return _CORE.read_model(content)


def compiled(
    model: openvino.Model, variant: str, threads: int = THREADS, settings: Mapping[str, Any] | None = None
) -> openvino.CompiledModel:
    fixed = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    return _CORE.compile_model(model, "CPU", {**_SETTINGS[variant], **fixed, **(settings or {})})


def kernels(model: openvino.CompiledModel) -> list[Node]:
    """The nodes that compute, in the order in which they run."""
    facts = (node.get_rt_info() for node in model.get_runtime_model().get_ordered_ops())
    return [node for node in map(_node, facts) if node.kind not in _ONLY_MOVE_DATA]


def _node(fact: Any) -> Node:
    """A layer's `runtimePrecision` may say i8 where its kernel's name, such as brgconv_avx2_f32, tells the truth."""
    kind, kernel, precision, names = (fact[key].astype(str) for key in _FACTS)
    return Node(
        f"reference {kind}" if kind == "Pooling" and "ref" in kernel else kind,
        "f32" if kind in LAYERS and "_f32" in kernel else precision,
        tuple(name.partition("/WithoutBiases")[0] for name in names.split(",")),
    )


def in_words(nodes: Sequence[Node]) -> str:
    main = [f"{kind} on {_TYPES.get(precision, precision)}" for kind, precision, _ in nodes if kind not in _ELEMENTWISE]
    words = ", ".join(dict.fromkeys(main)) or ("elementwise in float32" if nodes else "folded when compiled")
    hidden = "bfloat16" not in words and any(node.precision == "bf16" for node in nodes)
    return words + ", with bfloat16 tensors" * hidden


def run(
    call: Call,
    api: str,
    model: openvino.Model,
    feeds: Sequence[Array],
    threads: int = THREADS,
    settings: Mapping[str, Any] | None = None,
) -> Array:
    """The model's first output. The result names `api`, and after it the kernels that ran."""
    call.using(api)
    ready = compiled(model, call.variant, threads, settings)
    call.using(f"{api}: {in_words(kernels(ready))}")
    call.ran_on(ready.get_property("EXECUTION_DEVICES")[0].lower())
    return values_of(ready.output(0), ready(list(feeds))[0])


def values_of(port: openvino.ConstOutput, result: Array) -> Array:
    """NumPy lacks bfloat16, so a result of that type holds its bits."""
    is_bits = port.get_element_type() == openvino.Type.bf16
    return (result.view(np.uint16).astype(np.uint32) << 16).view(np.float32) if is_bits else result


def run_graph(call: Call, api: str, graph: Graph, output: str, threads: int = THREADS) -> Array:
    """The same for an ONNX graph, whose own quantizers are the only ones. With VNNI, the plugin would add more."""
    model = read(graph.model([output]).SerializeToString())
    return run(call, api, model, list(graph.feeds.values()), threads, {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 0})
