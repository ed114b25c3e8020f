"""ATen's float ops, as the ops of ONNX that mean the same."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qconform.adapters.api import supported_if
from qconform.adapters.inspection.records import Formula, Tensor

#: By their names in the op's schema. Each tensor is a `Tensor`.
Arguments = dict[str, Any]


def _sides(values: list[int], rank: int) -> list[int]:
    return list(values) * (rank // len(values))


def _convolution(given: Arguments, y: Tensor) -> Formula:
    rank = given["weight"].values.ndim - 2
    supported_if(given["input"].values.ndim == rank + 2, "its input has no batch axis")
    window = {"strides": _sides(given["stride"], rank), "dilations": _sides(given["dilation"], rank)}
    attributes: dict[str, Any] = {**window, "group": given["groups"]}
    if isinstance(given["padding"], str):
        attributes["auto_pad"] = "SAME_UPPER" if given["padding"] == "same" else "VALID"
    else:
        attributes["pads"] = 2 * _sides(given["padding"], rank)
    if transposed := given.get("transposed", "output_padding" in given):
        attributes["output_padding"] = _sides(given["output_padding"], rank)
    inputs = [given[name] for name in ("input", "weight", "bias")]
    return Formula("ConvTranspose" if transposed else "Conv", inputs, y, attributes)


def _linear(given: Arguments, y: Tensor) -> Formula:
    x, w = given["input"], given["weight"]
    supported_if(np.size(x.scale) == 1, "its input has several scales")
    rows = x.holding(x.values.reshape(-1, w.values.shape[-1]))
    return Formula("Gemm", [rows, w, given["bias"]], y, {"transB": 1})


def _addmm(given: Arguments, y: Tensor) -> Formula:
    factors = {name: float(given[name]) for name in ("alpha", "beta")}
    return Formula("Gemm", [given["mat1"], given["mat2"], given["self"]], y, factors)


def _binary(op: str, given: Arguments, y: Tensor) -> Formula:
    supported_if(given.get("alpha", 1) == 1 and not given.get("rounding_mode"), "it has a factor or a rounding")
    first, second, *_ = given.values()
    return Formula(op, [first, second if isinstance(second, Tensor) else Tensor(np.array(second, np.float32))], y)


def pool(op: str, rank: int, given: Arguments, y: Tensor) -> Formula:
    x, *_ = given.values()
    supported_if(not given.get("divisor_override"), "it has a divisor of its own")
    supported_if(x.values.ndim == rank + 2, "its input has no batch axis")
    window = {"kernel_shape": given["kernel_size"], "strides": given["stride"] or given["kernel_size"]}
    window |= {"dilations": given["dilation"]} if op == "MaxPool" else {}
    attributes: dict[str, Any] = {name: _sides(values, rank) for name, values in window.items()}
    attributes |= {"pads": 2 * _sides(given["padding"], rank), "ceil_mode": int(given["ceil_mode"])}
    attributes |= {"count_include_pad": int(given["count_include_pad"])} if op == "AveragePool" else {}
    return Formula(op, [x], y, attributes)


def _adaptive_pool(given: Arguments, y: Tensor) -> Formula:
    kernel, rest = np.divmod(given["self"].values.shape[2:], y.values.shape[2:])
    supported_if(not rest.any(), "its windows are of several sizes")
    return Formula("AveragePool", [given["self"]], y, dict.fromkeys(["kernel_shape", "strides"], kernel.tolist()))


def _layer_norm(given: Arguments, y: Tensor) -> Formula:
    gain = given["weight"] or Tensor(np.ones(given["normalized_shape"], np.float32))
    attributes = {"axis": -len(given["normalized_shape"]), "epsilon": given["eps"]}
    return Formula("LayerNormalization", [given["input"], gain, given["bias"]], y, attributes)


def _unary(op: str, given: Arguments, y: Tensor, **attributes: Any) -> Formula:
    return Formula(op, [given["self"]], y, attributes)


def limits(name: str, given: Arguments) -> tuple[Any, Any] | None:
    """The numbers between which an op clamps, if that is what it does."""
    ends = {"relu": (0, None), "relu6": (0, 6), "hardtanh": (given.get("min_val"), given.get("max_val"))}
    return ends.get(name)


FORMULAS: dict[str, Callable[[Arguments, Tensor], Formula]] = {
    **dict.fromkeys(["conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "convolution"], _convolution),
    **dict.fromkeys(["matmul", "mm", "bmm"], partial(_binary, "MatMul")),
    **{name: partial(_binary, name.title()) for name in ("add", "sub", "mul", "div")},
    **{name.lower(): partial(_unary, name) for name in ("Relu", "Sigmoid", "Tanh", "HardSwish")},
    "hardsigmoid": partial(_unary, "HardSigmoid", alpha=1 / 6, beta=0.5),
    "gelu": lambda given, y: _unary("Gelu", given, y, approximate=given["approximate"]),
    "softmax": lambda given, y: _unary("Softmax", given, y, axis=given["dim"]),
    "cat": lambda given, y: Formula("Concat", given["tensors"], y, {"axis": given["dim"]}),
    "embedding": lambda given, y: Formula("Gather", [given["weight"], given["indices"]], y),
    "linear": _linear,
    "addmm": _addmm,
    **{f"max_pool{rank}d": partial(pool, "MaxPool", rank) for rank in (1, 2, 3)},
    **{f"avg_pool{rank}d": partial(pool, "AveragePool", rank) for rank in (1, 2, 3)},
    "adaptive_avg_pool2d": _adaptive_pool,
    "layer_norm": _layer_norm,
}
