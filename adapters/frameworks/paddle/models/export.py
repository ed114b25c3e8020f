from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import paddle
from paddle import inference, nn
from paddle.quantization import PTQ, QuantConfig
from paddle.quantization.observers import AbsmaxObserver

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.models import Layer, grid, model_and_wishes, scheme, staged, state_of
from qconform.adapters.drivers.subworker import load_afresh
from qconform.adapters.drivers.workflows import train_and_evaluate
from qconform.adapters.frameworks.paddle import get, put
from qconform.adapters.frameworks.paddle.models.imperative import API, Imperative, options_for
from qconform.adapters.frameworks.paddle.models.network import input_spec
from qconform.adapters.frameworks.paddle.models.predictor import configuration, linear_grids, predict
from qconform.adapters.frameworks.paddle.quantizers.observers import grid_of_threshold

_LOADERS = {
    "paddle-inference": "Paddle Inference",
    "paddle-onnx-format": "onnx_format, Paddle Inference",
    "paddle-jit": "paddle.jit.load",
}


def export(call: Call, x: Array, route: str, converted: bool, **arguments: Any) -> Outputs:
    supported_if(route in _LOADERS, f"it does not export to {route}")
    supported_if(converted, "its workflows save converted models only")
    model, wishes = model_and_wishes(**arguments)

    def loaded(path: Path, trace: Outputs) -> Outputs:
        before = {**staged("before", [state_of(model, trace, folded=False)]), "before/y": trace[f"{model[-1].name}.y"]}
        return before | load_afresh(
            call, "paddle.models.export", "paddle", x[-1], path=str(path), route=route, layers=arguments["layers"]
        )

    if call.variant == "qat":
        workflow = Imperative(call, model, options_for(wishes) | {"onnx_format": route == "paddle-onnx-format"})
        call.using(f"{API}, {_LOADERS[route]}")
        trace = train_and_evaluate(workflow, x)[-1]
        with workflow.saved(x.shape[2:]) as path:
            return loaded(path, trace)

    supported_if(route != "paddle-onnx-format", "a calibrated model has one format; see the route paddle-inference")
    supported_if(wishes.observer != "ema", "its calibration observers keep a maximum")
    supported_if(wishes.symmetric is not False and not wishes.per_channel, "it has one symmetric range a tensor")
    supported_if(all(layer.type != "batch_matmul" for layer in model), "it has no layer for a batch of weight matrices")
    call.using(f"paddle.quantization.PTQ, paddle.jit.save, {_LOADERS[route]}")
    network, trace = _calibrated(call, model, wishes.bits, x)
    with tempfile.TemporaryDirectory() as folder:
        paddle.jit.save(network, str(Path(folder, "model")), input_spec(x.shape[1:]))
        return loaded(Path(folder, "model"), trace)


def _calibrated(call: Call, model: list[Layer], bits: int, x: Array) -> tuple[nn.Layer, Outputs]:
    """The converted model, and its trace on the last batch."""
    config, plain = QuantConfig(activation=None, weight=None), Imperative(call, model)
    config.add_type_config([nn.Conv2D, nn.Linear], AbsmaxObserver(quant_bits=bits), AbsmaxObserver(quant_bits=bits))
    workflow = PTQ(config)
    plain.set_mode(training=False)
    observed = workflow.quantize(plain.network)
    for batch in x[:-1]:
        observed(put(call, batch))
    plain.network = workflow.convert(observed)
    trace, top = plain.trace(x[-1], training=False), 2 ** (bits - 1) - 1
    for layer, block in zip(model, plain.network.blocks, strict=True):
        if layer.has_weights:
            pairs = ("x", block[0].activation_quanter, 0), ("w", block[0].weight_quanter, layer.channels)
            for tensor, quantizer, channels in pairs:
                place, threshold = f"{layer.name}.{tensor}", get(call, quantizer._dequanter._scales)
                trace[f"{place}_scheme"] = scheme(-top - 1, top, symmetric=True, tracking="minmax")
                trace |= grid(place, grid_of_threshold(threshold, bits)["scale"], 0, channels)
    return plain.network, trace


def load(call: Call, x: Array, path: str, route: str, layers: list[dict[str, Any]]) -> Outputs:
    """In a process of its own."""
    if route == "paddle-jit":
        return {"y": get(call, paddle.jit.load(path)(put(call, x)))}
    config = configuration(Path(path))
    if call.device == "cuda":
        config.enable_use_gpu(memory_pool_init_size_mb=64)
    predictor = inference.create_predictor(config)
    outputs = {"y": predict(call, predictor, x)}
    if route == "paddle-onnx-format":
        outputs |= staged("exported", [linear_grids([Layer(**layer) for layer in layers], Path(path), predictor)])
    return outputs
