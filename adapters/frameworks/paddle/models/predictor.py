"""A saved model in Paddle Inference: running it, and reading the program that runs."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from paddle import inference
from paddle.base import core

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.models import INPUT, Layer, grid
from qconform.adapters.frameworks.paddle import device_of

#: The ops with which each type of layer begins, before and after the passes.
_FIRST_OPS = {
    "conv": ("conv2d", "depthwise_conv2d", "fused_conv2d"),
    "linear": ("matmul_v2", "matmul", "fused_matmul", "mul", "fc", "fusion_repeated_fc_relu"),
    "batch_matmul": ("matmul_v2", "matmul", "fused_matmul"),
    "add": ("elementwise_add", "fused_elementwise_add"),
    "max_pool": ("pool2d",),
    "flatten": ("flatten_contiguous_range",),
}
#: Unsigned codes are reported as int8, 128 lower.
_ZERO_POINTS = {"int8": 0, "uint8": -128}


@dataclass(frozen=True)
class Op:
    type: str
    inputs: dict[str, str]
    output: str
    attributes: dict[str, Any]
    #: Its inputs that are no parameters, or made from parameters alone.
    operands: list[str]
    #: The types of the further layers that it may compute.
    fused: list[str]


def read_program(path: Path) -> list[Op]:
    """The ops that depend on the model's input."""
    program = core.ProgramDesc(path.read_bytes())
    block, ops, flowing = program.block(0), [], set[str]()
    for op in map(block.op, range(block.op_size())):
        inputs = {slot: op.input(slot)[0] for slot in op.input_names() if op.input(slot)}
        operands = [name for name in inputs.values() if name in flowing]
        [output] = next(op.output(slot) for slot in ("Out", "Output", "Y") if slot in op.output_names())
        if op.type() == "feed" or operands:
            flowing.add(output)
        if operands and op.type() != "fetch":
            attributes = {name: op.attr(name) for name in op.attr_names()}
            fused = ["linear" for _ in op.input("W")[1:]] if "W" in inputs else ["add"] * ("ResidualData" in inputs)
            fused.append(attributes.get("fuse_activation", ""))
            ops.append(Op(op.type(), inputs, output, attributes, operands, fused))
    return ops


def by_layer(model: list[Layer], ops: list[Op]) -> Iterator[tuple[Layer, Op]]:
    """Each op with the layer that it belongs to. One that fuses several layers comes once for each."""
    current, waiting = Layer(INPUT, INPUT, []), list(model)
    for op in ops:
        kind = waiting[0].type if waiting else ""
        if op.type in _FIRST_OPS.get(kind, (kind,)) and (kind != "add" or len(op.operands) == 2):
            current = waiting.pop(0)
        yield current, op
        for kind in op.fused:
            if waiting and waiting[0].type == kind:
                current = waiting.pop(0)
                yield current, op
    if waiting:
        raise RuntimeError(f"no op computes {waiting[0].name}; the program is {', '.join(op.type for op in ops)}")


def configuration(path: Path) -> Any:
    [program] = [file for suffix in (".pdmodel", ".json") if (file := path.with_suffix(suffix)).exists()]
    config = inference.Config(str(program), str(path.with_suffix(".pdiparams")))
    config.disable_glog_info()
    return config


def predict(call: Call, predictor: Any, x: Array) -> Array:
    """A predictor moves an op that has no GPU kernel to the CPU, so each op reports. Only shapes always lie there."""

    def report(op: str, name: str, tensor: Any) -> None:
        if tensor.is_floating_point():
            call.ran_on(device_of(tensor))

    predictor.register_output_hook(report)
    predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(np.ascontiguousarray(x))
    predictor.run()
    return np.array(predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu())


def _int8_predictor(path: Path, *without: str) -> tuple[Any, list[Op]]:
    """A predictor, and the program that its passes made."""
    config = configuration(path)
    config.enable_onednn()
    config.enable_onednn_int8()
    for name in without:
        config.delete_pass(name)
    with tempfile.TemporaryDirectory() as folder:
        config.set_optim_cache_dir(folder)
        config.enable_save_optim_model(True)
        return inference.create_predictor(config), read_program(Path(folder, "_optimized.pdmodel"))


def _scales(path: Path, ops: list[Op]) -> dict[str, np.float32]:
    """The scale of each tensor that may hold codes.

    A saved program lacks the scales of its kernels. They are read from a copy, in which each is still followed by the
    op that dequantizes its output.
    """
    unsquashed = _int8_predictor(path, "cpu_quantize_squash_pass")[1]
    scales = {op.operands[0]: op.attributes["Scale"] for op in unsquashed if op.type == "dequantize"}
    found = {op.output: op.attributes["Scale"] for op in ops if op.type == "quantize"}
    for op, same in zip(_computing(ops), _computing(unsquashed), strict=True):
        if same.output in scales:
            found[op.output] = scales[same.output]
    return {name: np.float32(1 / scale) for name, scale in found.items()}


def _computing(ops: list[Op]) -> list[Op]:
    return [op for op in ops if op.type not in ("quantize", "dequantize")]


def _written(call: Call, predictor: Any, ops: list[Op], x: Array) -> dict[str, Array]:
    """Run, and copy what each op writes before a later one overwrites it. Only a handle undoes oneDNN's layout."""
    written, names, running = {}, {op.output for op in ops}, [predictor]

    def keep(op: str, name: str, tensor: Any) -> None:
        if name in names:
            written[name] = np.array(running[0].get_output_handle(name).copy_to_cpu())

    predictor.register_output_hook(keep)
    predict(call, predictor, x)
    running.clear()  # the predictor owns the hook, which must not keep it alive
    return written


def trace_int8(call: Call, model: list[Layer], path: Path, x: Array) -> Outputs:
    predictor, ops = _int8_predictor(path)
    written = _written(call, predictor, ops, x)
    scales = {name: scale for name, scale in _scales(path, ops).items() if written[name].dtype.name in _ZERO_POINTS}

    def grid_of(place: str, name: str) -> Outputs:
        return grid(place, scales[name], _ZERO_POINTS[written[name].dtype.name]) if name in scales else {}

    trace: Outputs = {}
    last: dict[str, Op] = {}
    for layer, op in by_layer(model, _computing(ops)):
        if layer.has_weights and layer.name not in last:
            trace[f"{layer.name}.integer"] = np.array(int(op.operands[0] in scales))
            trace |= grid_of(f"{layer.name}.x", op.operands[0])
            call.omit(f"int8/{layer.name}.w", "oneDNN quantizes the weights into memory of its own")
        if layer.skip == INPUT and "ResidualData" in op.inputs:
            trace |= grid_of(f"{INPUT}.y", op.inputs["ResidualData"])
        last[layer.name] = op
    for layer, following in zip(model, [*model[1:], None], strict=True):
        name, place = last[layer.name].output, f"{layer.name}.y"
        if following and last[following.name] is last[layer.name]:
            call.omit(f"int8/{place}", f"it is fused with {following.name}")
        else:
            trace |= {place: written[name].astype(np.float32) * scales.get(name, np.float32(1)), **grid_of(place, name)}
    return trace


def linear_grids(model: list[Layer], path: Path, predictor: Any) -> Outputs:
    """The grids of the quantize_linear ops on each weighted layer's input, and on its product with the bias."""
    grids: Outputs = {}
    latest, owner, started = None, None, set()
    for layer, op in by_layer(model, read_program(path.with_suffix(".pdmodel"))):
        if layer.has_weights and layer.name not in started:
            grids |= grid(f"{layer.name}.x", latest, 0)
            owner = f"{layer.name}.{'z' if layer.batch_norm else 'y'}"
            started.add(layer.name)
        if op.type == "quantize_linear":
            latest = predictor.get_output_handle(op.inputs["Scale"]).copy_to_cpu() / np.float32(op.attributes["qmax"])
            grids, owner = grids | (grid(owner, latest, 0) if owner else {}), None
    return grids
