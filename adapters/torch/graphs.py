"""The PT2E workflow: export a graph, prepare it with torchao's x86 quantizer, and read its fake quantizers."""

from __future__ import annotations

import copy
import re
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import fx
from torchao.quantization import pt2e
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.models import INPUT, Layer, Wishes, grid
from qconform.adapters.torch import get, put
from qconform.adapters.torch.conv_bn_graphs import WEIGHTED, patterns_exported_once, set_training
from qconform.adapters.torch.eager import saved_size
from qconform.adapters.torch.network import Network
from qconform.adapters.torch.quantizers import activation_settings, describe_quantizer, weight_settings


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
    def __init__(self, call: Call, model: list[Layer], wishes: Wishes, example: Array) -> None:
        self.call, self.model, self._training = call, model, True
        source, batch = Network(model, stubs=False).to(call.device), {0: torch.export.Dim.AUTO}
        exported = torch.export.export(source, (put(call, example),), dynamic_shapes=(batch,)).module()
        with patterns_exported_once():
            self.network = quantize_pt2e.prepare_qat_pt2e(exported, _quantizer(wishes))
        self._places = self._find_places()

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
        """Of the layers' outputs, a trace of a graph has only the last."""
        if not traced:
            return self.network(put(self.call, x)), {}
        trace: Outputs = {}
        with ExitStack() as hooks:
            for place, (module, channels) in self._places.items():
                if channels:
                    read = lambda module, inputs, w, place=place: trace.update({place: get(self.call, w)})  # noqa: E731
                    hooks.enter_context(module.register_forward_hook(read))
            y = self.network(put(self.call, x))
        for place, (module, channels) in self._places.items():
            trace |= describe_quantizer(self.call, place, module, channels)
        for name, buffer in self.network.named_buffers():
            if found := re.fullmatch(r"blocks\.(\d+)\..*\.(running_mean|running_var)", name):
                trace[f"{self.model[int(found[1])].name}.{found[2]}"] = get(self.call, buffer)
        return y, trace | {f"{self.model[-1].name}.y": get(self.call, y)}

    def converted(self, x: Array | None = None) -> tuple[fx.GraphModule, Outputs]:
        """The graph with quantize and dequantize ops, and the parameters that these were given."""
        self.set_mode(False)
        grids: Outputs = {}
        for place, (module, channels) in self._places.items():
            scale, zero_point = module.calculate_qparams()
            grids |= grid(place, get(self.call, scale), get(self.call, zero_point), channels)
        with patterns_exported_once():
            return quantize_pt2e.convert_pt2e(copy.deepcopy(self.network)), grids

    def _find_places(self) -> dict[str, tuple[Any, int]]:
        nodes = list(self.network.graph.nodes)
        layers = (layer for layer in self.model if layer.has_weights)
        weighted = dict(zip((node for node in nodes if node.target in WEIGHTED), layers, strict=True))
        places = {}
        for node in (node for node in nodes if node.op == "call_module"):
            module = self.network.get_submodule(node.target)
            if not isinstance(module, pt2e.FakeQuantizeBase):
                continue
            for user in (user for user in node.users if user in weighted):
                layer, is_weight = weighted[user], user.args[1] is node
                places[f"{layer.name}.{'w' if is_weight else 'x'}"] = module, layer.channels * is_weight
            if any(user not in weighted for user in node.users):
                places[f"{self._maker(node.args[0], weighted)}.y"] = module, 0
        return places

    def _maker(self, node: fx.Node, weighted: dict[fx.Node, Layer]) -> str:
        """The layer whose output this is."""
        while node.op != "placeholder":
            if node in weighted:
                return weighted[node].name
            for path, _ in node.meta.get("nn_module_stack", {}).values():
                if found := re.match(r"blocks\.(\d+)", path):
                    return self.model[int(found[1])].name
            node = node.args[0]
        return INPUT
