"""The PT2E workflow: export a graph, prepare it with torchao's x86 quantizer, and read its fake quantizers."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import fx
from torchao.quantization import pt2e
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.models import Layer, Wishes, grid
from qconform.adapters.frameworks.torch import get, put
from qconform.adapters.frameworks.torch.models.conv_bn_graphs import WEIGHTED, patterns_exported_once, set_training
from qconform.adapters.frameworks.torch.models.eager import saved_size
from qconform.adapters.frameworks.torch.models.graph_nodes import Watcher, owners
from qconform.adapters.frameworks.torch.models.network import Network
from qconform.adapters.frameworks.torch.models.settings import activation_settings, describe_quantizer, weight_settings


def _quantizer(wishes: Wishes) -> Any:
    """The default settings, with fused fake quantizers; or for any wish, plain ones."""
    config = x86.get_default_x86_inductor_quantization_config(is_qat=True)

    def plain(spec: Any, settings: dict[str, Any]) -> Any:
        maker = {name: settings.pop(name) for name in ("observer", "averaging_constant") if name in settings}
        return replace(spec, observer_or_fake_quant_ctr=pt2e.FakeQuantize.with_args(**maker), **settings)

    if not wishes.default:
        activation = plain(config.input_activation, activation_settings(pt2e, wishes))
        weight = plain(config.weight, weight_settings(pt2e, wishes))
        config = replace(config, input_activation=activation, output_activation=activation, weight=weight)
    return x86.X86InductorQuantizer().set_global(config)


class Graph:
    def __init__(self, call: Call, model: list[Layer], wishes: Wishes, example: Array, quantizing: bool = True) -> None:
        self.call, self.model, self._training = call, model, True
        source, batch = Network(model, stubs=False).to(call.device), {0: torch.export.Dim.AUTO}
        exported = torch.export.export(source, (put(call, example),), dynamic_shapes=(batch,)).module()
        with patterns_exported_once():
            self.network = quantize_pt2e.prepare_qat_pt2e(exported, _quantizer(wishes))
        if not quantizing:
            self.network.apply(pt2e.disable_fake_quant)
        self._places = {
            place: (module, channels)
            for place, node, channels in self._layout()
            if (module := self._quantizer_at(node)) is not None
        }

    @property
    def first_quantizer(self) -> Any:
        return next(module for module, channels in self._places.values() if not channels)

    def quantized_layers(self) -> int:
        return sum(place.endswith(".w") for place in self._places)

    def file_size(self) -> int:
        return saved_size(self.converted()[0])

    def set_mode(self, training: bool) -> None:
        if training != self._training and any(layer.batch_norm for layer in self.model):
            set_training(self.network, training)
        self._training = training

    def trace(self, x: Array, training: bool) -> Outputs:
        self.set_mode(training)
        if not training:
            self.network.apply(pt2e.disable_observer)
        with torch.no_grad():
            return self.forward(x, traced=True)[1]

    def forward(self, x: Array, traced: bool) -> tuple[torch.Tensor, Outputs]:
        if not traced:
            return self.network(put(self.call, x)), {}
        active = {place: found for place, found in self._places.items() if found[0].fake_quant_enabled[0]}
        wanted = {*active, *(f"{layer.name}.y" for layer in self.model)}
        # A change of mode makes new nodes, so they are looked up anew.
        places = {node: place for place, node, _ in self._layout() if place in wanted}
        trace: Outputs = {}

        def read(node: fx.Node, value: torch.Tensor) -> None:
            if place := places.get(node):
                trace[place] = get(self.call, value)
                if place in active and self._quantizer_at(node) is not None:  # a shared one moves again in this pass
                    trace.update(describe_quantizer(self.call, place, *active[place]))

        y = Watcher(self.network, read).run(put(self.call, x))
        for name, buffer in self.network.named_buffers():
            if found := re.fullmatch(r"blocks\.(\d+)\..*\.(running_mean|running_var)", name):
                trace[f"{self.model[int(found[1])].name}.{found[2]}"] = get(self.call, buffer)
        return y, trace

    def trace_converted(self, x: Array) -> Outputs:
        from qconform.adapters.frameworks.torch.models.lowered import (
            trace_lowered,
        )  # it imports Inductor, which takes seconds

        return trace_lowered(self.call, self.model, self.converted()[0], x)

    def converted(self, x: Array | None = None) -> tuple[fx.GraphModule, Outputs]:
        """The graph with quantize and dequantize ops, and the parameters that these were given."""
        self.set_mode(False)
        grids: Outputs = {}
        for place, (module, channels) in self._places.items():
            scale, zero_point = module.calculate_qparams()
            grids |= grid(place, get(self.call, scale), get(self.call, zero_point), channels)
        with patterns_exported_once():
            return quantize_pt2e.convert_pt2e(copy.deepcopy(self.network)), grids

    def _layout(self) -> Iterator[tuple[str, fx.Node, int]]:
        """The nodes at each place, in order, with the channels of weights."""
        nodes = (node for node in self.network.graph.nodes if node.target in WEIGHTED)
        weighted = dict(zip(nodes, (layer for layer in self.model if layer.has_weights), strict=True))
        for node, owner in owners(self.network.graph, self.model, weighted).items():
            if node in weighted:
                yield f"{owner}.w", node.args[1], weighted[node].channels
            yield f"{owner}.y", node, 0

    def _quantizer_at(self, node: fx.Node) -> Any:
        module = self.network.get_submodule(node.target) if node.op == "call_module" else None
        return module if isinstance(module, pt2e.FakeQuantizeBase) else None
