"""A converted PT2E graph, lowered to oneDNN's integer kernels, and what each of its layers computes."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import fx
from torchao.quantization.pt2e.lowering import lower_pt2e_quantized_to_x86

from qconform.adapters.api import Array, Call, Outputs, broadcastable
from qconform.adapters.arguments.models import Layer, grid
from qconform.adapters.frameworks.torch import get, put
from qconform.adapters.frameworks.torch.models.graph_nodes import Watcher, owners

_KERNELS = ("qconv_pointwise", "qconv2d_pointwise", "qlinear_pointwise")
#: What a weighted layer is left as where the lowering finds no integer kernel for it.
_IN_FLOAT = ("convolution", "_convolution_pointwise", "addmm", "mm", "_linear_pointwise", "_mkl_linear")
_OPERANDS = ("qw", "w_scale", "w_zero_point", "bias")


def _op(node: fx.Node) -> str:
    return str(getattr(node.target, "_opname", ""))


def _arguments(node: fx.Node) -> dict[str, Any]:
    names = (argument.name for argument in node.target._schema.arguments)
    return dict(zip(names, node.args, strict=False)) | dict(node.kwargs)


def trace_lowered(call: Call, model: list[Layer], converted: fx.GraphModule, x: Array) -> Outputs:
    with torch.no_grad():
        network = lower_pt2e_quantized_to_x86(converted, (put(call, x),))
        reader = _Reader(call, model, network)
        Watcher(network, reader.read).run(put(call, x))
    for layer in model:
        if f"{layer.name}.y" not in reader.trace:
            call.omit(f"int8/{layer.name}.y", "it is fused with the layer after it")
    return reader.trace


class _Reader:
    def __init__(self, call: Call, model: list[Layer], network: fx.GraphModule) -> None:
        nodes = (node for node in network.graph.nodes if _op(node) in _KERNELS + _IN_FLOAT)
        self._weighted = dict(zip(nodes, (layer for layer in model if layer.has_weights), strict=True))
        # A kernel with a fused sum writes the output of the sum.
        writers = {
            node: model[[each.name for each in model].index(layer.name) + ("binary" in str(node.target))]
            for node, layer in self._weighted.items()
        }
        self._call, self._owners = call, owners(network.graph, model, writers)
        self._constants: dict[fx.Node, torch.Tensor] = {}
        self._grids: dict[fx.Node, tuple[float, int]] = {}
        self.trace: Outputs = {}

    def read(self, node: fx.Node, value: Any) -> None:
        if node not in self._owners:
            self._constants[node] = value
            return
        if node in self._weighted:
            self.trace |= self._read_weights(node, self._weighted[node])
        place = f"{self._owners[node]}.y"
        codes = value[0] if isinstance(value, tuple) else value
        if codes.is_floating_point():
            if node.op != "placeholder":
                self.trace[place] = get(self._call, codes)
            return
        if _op(node) in (*_KERNELS, "quantize_per_tensor"):
            given, prefix = _arguments(node), "output_" * (node in self._weighted)
            self._grids[node] = given[f"{prefix}scale"], given[f"{prefix}zero_point"]
            self.trace |= grid(place, *self._grids[node])
        scale, zero_point = self._grids.setdefault(node, self._grids.get(node.args[0], (np.nan, 0)))
        self.trace[place] = _real(get(self._call, codes), scale, zero_point)

    def _read_weights(self, node: fx.Node, layer: Layer) -> Outputs:
        read = {f"{layer.name}.integer": np.array(int(_op(node) in _KERNELS))}
        if _op(node) not in _KERNELS:
            self._call.omit(f"int8/{layer.name}.w", "the layer was left in float")
            return read
        operands = _arguments(node)
        given = {name: self._constants[operands[name]] for name in _OPERANDS if operands[name] is not None}
        scale, zero_point = (get(self._call, given[name]) for name in ("w_scale", "w_zero_point"))
        codes = get(self._call, given["qw"].to_dense())
        codes = codes.T if layer.type == "linear" else codes.reshape(layer.tensors["w"].shape)
        place, along = f"{layer.name}.w", (broadcastable(part, codes.ndim, 0) for part in (scale, zero_point))
        read |= {place: _real(codes, *along), **grid(place, scale, zero_point, layer.channels)}
        return read | ({f"{layer.name}.bias": get(self._call, given["bias"])} if "bias" in given else {})


def _real(codes: Array, scale: Any, zero_point: Any) -> Array:
    return np.asarray((codes.astype(np.float32) - np.float32(zero_point)) * np.float32(scale))
