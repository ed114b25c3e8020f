"""Compiling and running a model as a variant does, with a record of the kernels that ran.

The plugin decides for itself whether a quantized layer runs on integers, in float32 or in bfloat16, and says
nothing. So each result's API names the type that the compiled graph really computes in.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import openvino

from qconform.adapters.api import Array, Call
from qconform.adapters.frameworks.onnx_graph import Graph
from qconform.adapters.frameworks.openvino import THREADS

_SETTINGS = {"float32": {"INFERENCE_PRECISION_HINT": "f32"}, "default": {}}
_ONLY_MOVE_DATA = ("Input", "Const", "Output", "Reorder", "Reshape", "Convert")
#: These compute in floats, whatever type they read.
_ELEMENTWISE = ("Subgraph", "Eltwise", "FakeQuantize")
_TYPES = {"i8": "integers", "u8": "integers", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_CORE = openvino.Core()


class Node(NamedTuple):
    """A node of the compiled graph."""

    kind: str
    #: The type of its first input, such as `u8`, `f32` or `bf16`.
    precision: str


def read(content: bytes) -> openvino.Model:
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
    nodes = (Node(fact["layerType"].astype(str), fact["runtimePrecision"].astype(str)) for fact in facts)
    return [node for node in nodes if node.kind not in _ONLY_MOVE_DATA]


def _in_words(nodes: Sequence[Node]) -> str:
    main = [f"{kind} on {_TYPES.get(precision, precision)}" for kind, precision in nodes if kind not in _ELEMENTWISE]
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
    call.using(f"{api}: {_in_words(kernels(ready))}")
    call.ran_on(ready.get_property("EXECUTION_DEVICES")[0].lower())
    y: Array = ready(list(feeds))[0]
    return y


def run_graph(call: Call, api: str, graph: Graph, output: str, threads: int = THREADS) -> Array:
    """The same for an ONNX graph."""
    return run(call, api, read(graph.model([output]).SerializeToString()), list(graph.feeds.values()), threads)
