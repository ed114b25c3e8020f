"""ONNX's ops on quantized operands, as ops of the reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from qconform.adapters.api import Array, supported_if
from qconform.adapters.inspection import checks
from qconform.adapters.inspection.records import Check, Tensor


@dataclass
class Operands:
    kernel: str
    inputs: Sequence[Tensor]
    y: Tensor
    attributes: dict[str, Any]
    clamps: dict[str, int] = field(default_factory=dict)
    #: int32 or float32.
    bias: Array | None = None

    def image(self, tensor: Tensor) -> Tensor:
        """In NCHW order."""
        if self.attributes.get("channels_last"):
            tensor = tensor.holding(np.moveaxis(tensor.values, -1, 1))
        return tensor.as_image()

    def pair(self, name: str, default: int) -> list[int]:
        return [default, default, *self.attributes.get(name, [])][-2:]

    def padding(self, sizes: Sequence[int], kernel: Sequence[int]) -> list[int]:
        mode, pads = self.attributes.get("auto_pad", b"NOTSET").decode(), self.attributes.get("pads", [0, 0])
        if not mode.startswith("SAME"):
            return [0, pads[0], 0, pads[1]] if len(pads) == 2 else list(pads)
        same = checks.same_padding(sizes, kernel, self.pair("strides", 1), self.pair("dilations", 1))
        return same if mode == "SAME_UPPER" else [*same[2:], *same[:2]]

    def api(self, kind: str = "") -> str:
        return f"{self.kernel}{kind}, {self.inputs[0].values.dtype} by {self.inputs[1].values.dtype}"

    def biased(self, outputs: int) -> dict[str, Any]:
        """The bias and the clamps."""
        if self.bias is None:
            return dict(self.clamps)
        supported_if(self.bias.shape[:-1] in ((), (1,)), "its bias differs from row to row")
        values = np.broadcast_to(self.bias.ravel(), outputs)
        return {"bias" if values.dtype == np.int32 else "float_bias": values, **self.clamps}


def _convolution(op: str, given: Operands) -> list[Check]:
    x, w, y = given.image(given.inputs[0]), given.inputs[1].as_image(), given.image(given.y)
    groups, outputs = given.attributes.get("group", 1), y.values.shape[1]
    window: dict[str, Any] = {"stride": given.pair("strides", 1), "dilation": given.pair("dilations", 1)}
    window |= {"padding": given.padding(x.values.shape[2:], w.values.shape[2:]), "groups": groups}
    if op == "qconv_transpose2d":
        explicit = "output_shape" not in given.attributes and b"SAME" not in given.attributes.get("auto_pad", b"")
        supported_if(explicit, "its padding follows from the shape of its output")
        window["output_padding"] = given.pair("output_padding", 0)
    api = given.api(", depthwise" * (1 < groups == outputs == x.values.shape[1]))
    return [checks.weighted(op, api, x, w, y, **window, **given.biased(outputs))]


def _gemm(given: Operands) -> list[Check]:
    (x, w), settings = given.inputs, given.attributes
    supported_if(settings.get("alpha", 1) == settings.get("beta", 1) == 1, "it has an alpha or a beta")
    x, w = x.transposed(1, 0) if settings.get("transA") else x, w if settings.get("transB") else w.transposed(1, 0)
    return [checks.linear(given.api(), x, w, given.y, **given.biased(len(w.values)))]


def _matmul(given: Operands) -> list[Check]:
    a, b = given.inputs
    plain = given.attributes.get("alpha", 1) == 1 and not any(
        on for name, on in given.attributes.items() if "trans" in name
    )
    supported_if(plain, "a factor or a transpose is fused into it")
    return [checks.matmul(given.api(), a, b, given.y, **given.clamps)]


def _binary(op: str, given: Operands) -> list[Check]:
    a, b = given.inputs
    supported_if(a.values.dtype == b.values.dtype, "its operands are of two types")
    return [checks.check(op, given.kernel, given.y, **a.named("a"), **b.named("b"), **given.clamps)]


def _pool(op: str, given: Operands) -> list[Check]:
    x, settings = given.image(given.inputs[0]), given.attributes
    kernel = given.pair("kernel_shape", 1) if "kernel_shape" in settings else list(x.values.shape[2:])
    window: dict[str, Any] = {"kernel": kernel, "stride": given.pair("strides", 1), **given.clamps}
    window |= {"padding": given.padding(x.values.shape[2:], kernel), "ceil_mode": bool(settings.get("ceil_mode"))}
    if op == "qmax_pool2d":
        supported_if(x.grid("") == given.y.grid(""), "it moves the codes to another grid")
        window["dilation"] = given.pair("dilations", 1)
    else:
        supported_if(given.pair("dilations", 1) == [1, 1], "its window is dilated")
        window["count_padding"] = bool(settings.get("count_include_pad"))
    return [checks.check(op, given.kernel, given.image(given.y), **x.named("x"), **window)]


def _concat(given: Operands) -> list[Check]:
    supported_if(not given.clamps, "a clamp follows it")
    return checks.concatenation(given.kernel, given.inputs, given.y, given.attributes["axis"])


def _clamp(given: Operands) -> list[Check]:
    return [checks.requantization(given.kernel, given.inputs[0], given.y, **given.clamps)]


#: By the name of the float op.
CHECKS: dict[str, Callable[[Operands], list[Check]]] = {
    "Conv": partial(_convolution, "qconv2d"),
    "ConvTranspose": partial(_convolution, "qconv_transpose2d"),
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Add": partial(_binary, "qadd"),
    "Mul": partial(_binary, "qmul"),
    "AveragePool": partial(_pool, "qavg_pool2d"),
    "GlobalAveragePool": partial(_pool, "qavg_pool2d"),
    "MaxPool": partial(_pool, "qmax_pool2d"),
    "Concat": _concat,
    "Relu": _clamp,
    "Clip": _clamp,
}
