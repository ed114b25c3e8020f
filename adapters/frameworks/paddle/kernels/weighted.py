"""Paddle Inference on oneDNN. A model takes and returns real values, so codes travel as multiples of their scale."""

from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.kernels import Codes, Kernel, as_codes
from qconform.adapters.frameworks.paddle import require_onednn, threshold
from qconform.adapters.frameworks.paddle.kernels.inference import Model, run


def qlinear(call: Call, **arguments: Any) -> Outputs:
    kernel, model = _supported(call, arguments), Model()
    call.using("Paddle Inference, fc")
    x, w = _input(model, kernel.x), kernel.w.to("int8")
    y = model.op("matmul_v2", {"X": x, "Y": model.weights(w.values.T, threshold(w.scale, 127), axis=1)})
    if kernel.real_bias is not None:
        y = model.op("elementwise_add", {"X": y, "Y": model.constant(kernel.real_bias)}, axis=1)
    return _output(call, model, kernel, y, "fc")


def qconv2d(call: Call, **arguments: Any) -> Outputs:
    kernel, model = _supported(call, arguments), Model()
    supported_if(not kernel.channels_last, "its int8 passes take NCHW models, and oneDNN chooses the layout in memory")
    call.using("Paddle Inference, fused_conv2d" + _kind(kernel))
    x, w = _input(model, kernel.x), kernel.w.to("int8")
    y = model.op(
        "conv2d",
        {"Input": x, "Filter": model.weights(w.values, threshold(w.scale, 127), axis=0)},
        "Output",
        strides=list(kernel.stride),
        paddings=[kernel.before[0], kernel.after[0], kernel.before[1], kernel.after[1]],
        dilations=list(kernel.dilation),
        groups=kernel.groups,
        data_format="NCHW",
    )
    if kernel.real_bias is not None:
        y = model.op("elementwise_add", {"X": y, "Y": model.constant(kernel.real_bias)}, axis=1)
    return _output(call, model, kernel, y, "fused_conv2d")


def qbatch_matmul(call: Call, **arguments: Any) -> Outputs:
    kernel, model = _supported(call, arguments), Model()
    supported_if(not kernel.w.per_channel, "both operands of its int8 matmul have one scale")
    supported_if(kernel.bias is None and not kernel.relu, "its int8 matmul has no bias or ReLU")
    call.using("Paddle Inference, fused_matmul")
    y = model.op("matmul_v2", {"X": _input(model, kernel.x), "Y": _input(model, kernel.w)})
    return _output(call, model, kernel, y, "fused_matmul")


def _supported(call: Call, arguments: dict[str, Any]) -> Kernel:
    require_onednn(call)
    kernel = Kernel(arguments)
    supported_if(all(part.symmetric for part in (kernel.x, kernel.w, kernel.y)), "its int8 models have no zero points")
    kernel.require_whole_range()
    return kernel


def _kind(kernel: Kernel) -> str:
    """oneDNN's direct kernels take groups of one channel or of whole fours. Other groups go to its matrix product."""
    sizes = kernel.w.values.shape[1], kernel.outputs // kernel.groups
    if kernel.groups == 1 or not any(size % 4 for size in sizes):
        return ""
    return ", depthwise" if sizes == (1, 1) else ", ragged groups"


def _input(model: Model, codes: Codes) -> str:
    real = codes.to("int8").values.astype(np.float32) * codes.scale
    return model.activation(model.fed(real), threshold(codes.scale, 127))


def _output(call: Call, model: Model, kernel: Kernel, y: str, op: str) -> Outputs:
    """A fused ReLU writes uint8, so its threshold is 255 steps, and a clip after it keeps the codes that int8 has."""
    scale = kernel.y.scale
    if kernel.relu:
        y = model.activation(model.op("relu", {"X": y}), threshold(scale, 255))
        y = model.op("assign", {"X": y})  # or the clip is fused into the kernel too
        y = model.op("clip", {"X": y}, min=0.0, max=threshold(scale, 127).item())
    else:
        y = model.activation(y, threshold(scale, 127))
    real = run(call, model, y, op, "uint8" if kernel.relu else "int8", kernel.threads)
    return {"y": as_codes(_codes(real, scale), kernel.y.dtype)}


def _codes(real: Array, scale: Array) -> Array:
    """Read the codes that Paddle dequantized. Nothing is rounded here but the noise of that product."""
    steps = real.astype(np.float64) / scale
    codes: Array = np.rint(steps).astype(np.int8)
    if not (np.abs(steps - codes) < 1e-3).all():
        raise RuntimeError("the output does not lie on its int8 grid")
    return codes
