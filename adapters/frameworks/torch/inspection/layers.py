"""The calls that a TorchScript model makes, as ops of the reference."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from qconform.adapters.api import Array, Call, supported_if
from qconform.adapters.frameworks.torch import elementwise, kernels, pooling, rescale
from qconform.adapters.inspection import checks
from qconform.adapters.inspection.records import DEQUANTIZED, IN_FLOAT, MOVE, Check, Node, Tensor

_MOVES = {
    *("view", "reshape", "flatten", "unflatten", "permute", "transpose", "t", "contiguous", "clone", "detach", "alias"),
    *("squeeze", "unsqueeze", "slice", "select", "narrow", "chunk", "split", "split_with_sizes", "unbind", "expand"),
    *("expand_as", "view_as", "index_select", "dropout", "feature_dropout", "pad", "constant_pad_nd", "to", "int_repr"),
    *("channel_shuffle", "pixel_shuffle", "new_zeros", "zeros_like"),
}
_ROLES = {
    **dict.fromkeys(["conv1d", "conv2d", "conv3d", "convolution", "conv_transpose1d", "conv_transpose2d"], "conv"),
    **dict.fromkeys(["relu", "relu6", "hardtanh", "clamp"], "clamp"),
    **dict.fromkeys(["batch_norm", "batch_norm2d", "batch_norm3d"], "batch_norm"),
    "linear_dynamic": "linear",
    "quantized_lstm": "lstm",
    "add_scalar": "add",
    "mul_scalar": "mul",
    "quantize_per_tensor": "quantize",
}
#: Is given the name and the values of a float layer's output, and returns what later layers get.
Onward = Callable[[str, Array], Array]


@dataclass
class Step:
    """One call, with its arguments in the order of its schema and as they were before it."""

    kernel: str
    arguments: dict[str, Any]
    outputs: list[torch.Tensor]
    #: A constant among its arguments holds codes, or was computed from them.
    quantized_weights: bool = False

    def __getitem__(self, position: int) -> Any:
        return list(self.arguments.values())[position]

    @property
    def relu(self) -> bool:
        return "_relu" in self.kernel

    @property
    def y(self) -> Tensor:
        return as_tensor(self.outputs[0])


def _plain(kernel: str) -> str:
    """The op's name without a fused ReLU, or the mark of working in place."""
    return kernel.partition("::")[2].strip("_").replace("_relu", "")


def role(kernel: str) -> str:
    return MOVE if _plain(kernel) in _MOVES else _ROLES.get(_plain(kernel), _plain(kernel))


def as_tensor(tensor: torch.Tensor) -> Tensor:
    """A copy, since later calls may work in place."""
    if not tensor.is_quantized:
        return Tensor(tensor.detach().numpy().copy())
    if tensor.qscheme() == torch.per_tensor_affine:
        return Tensor(tensor.int_repr().numpy(), float(np.float32(tensor.q_scale())), tensor.q_zero_point())
    scales, zero_points = tensor.q_per_channel_scales().float(), tensor.q_per_channel_zero_points()
    return Tensor(tensor.int_repr().numpy(), scales.numpy(), zero_points.numpy())


def as_outputs(returned: Any) -> dict[str, Tensor]:
    tensors = (leaf for leaf in tree_leaves(returned) if isinstance(leaf, torch.Tensor))
    return {f"output {index}": as_tensor(y) for index, y in enumerate(tensors)}


def hand_on(onward: Onward | None, node: Node, y: torch.Tensor) -> None:
    """Put in `y` what later ops are to get in its place. The node keeps its own output."""
    if onward and node.output and (values := onward(node.writes[0], node.output.values)) is not node.output.values:
        y.copy_(torch.from_numpy(values))


def holds_codes(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_quantized or tensor.dtype == torch.int8)


def describe(call: Call, node: Node, step: Step) -> None:
    tensors = [leaf for leaf in tree_leaves([step.arguments, step.outputs]) if isinstance(leaf, torch.Tensor)]
    is_kernel = any(x.is_quantized for x in tensors) or "quantized" in step.kernel
    in_other_ways = (
        step.quantized_weights or any(map(holds_codes, tensors)) or re.search("quantize|pack_mm", step.kernel)
    )
    supported_if(is_kernel or in_other_ways, IN_FLOAT)
    node.multiply_adds = multiply_adds(step)
    supported_if(is_kernel and "decomposed" not in step.kernel, DEQUANTIZED)
    if _plain(step.kernel) in _CHECKS:
        node.checks = _CHECKS[_plain(step.kernel)](call, step)


def multiply_adds(step: Step) -> int:
    name, y = _plain(step.kernel), step.outputs[0]
    if re.match(r"conv(\dd|_transpose|olution)", name):
        w = step[1] if isinstance(step[1], torch.Tensor) else step[1].unpack()[0]
        return int((step[0] if "transpose" in name else y).numel() * w[0].numel())
    if re.search("linear$|linear_dynamic|mm$|matmul", name) and "bilinear" not in name:
        return int(y.numel() * step[int(name == "addmm")].shape[-1])
    if re.fullmatch("quantized_(lstm|gru)", name):
        gates, (cells, _, hidden), width = 4 if "lstm" in name else 3, step.outputs[1].shape, y.shape[-1]
        inputs = [step[0].shape[-1] if cell * hidden < width else width for cell in range(cells)]
        return int(y.numel() // width * sum(gates * hidden * (size + hidden) for size in inputs))
    return 0


def _bias(bias: torch.Tensor | None) -> Array | None:
    return None if bias is None else as_tensor(bias).values


def _is_channels_last(*tensors: torch.Tensor) -> bool:
    return all(x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last) for x in tensors)


def _layout(*tensors: torch.Tensor) -> str:
    return "channels_last" if _is_channels_last(*tensors) else "contiguous"


def _convolution(op: str, call: Call, step: Step) -> list[Check]:
    """The packed weights of a one-dimensional convolution are already those of a two-dimensional one."""
    x, packed = as_tensor(step[0]).as_image(), step[1]
    weights, bias = packed.unpack()
    w, groups = as_tensor(weights), packed.groups()
    window = {name: getattr(packed, name)() for name in ("stride", "padding", "dilation", "groups")}
    library = kernels.convolution_library(call, groups, not np.any(w.zero_point), packed.output_padding())
    if op == "qconv2d":
        api = kernels.convolution_api(library, 1 < groups == x.values.shape[1], np.ndim(w.scale) > 0)
    else:
        api, window["output_padding"] = f"torch.ops.quantized.conv_transpose2d, {library}", packed.output_padding()
    return [checks.weighted(op, api, x, w, step.y.as_image(), float_bias=_bias(bias), relu=step.relu, **window)]


def _linear(call: Call, step: Step) -> list[Check]:
    x, (weights, bias) = as_tensor(step[0]), torch.ops.quantized.linear_unpack(step[1])
    w = as_tensor(weights)
    api = kernels.linear_api(call, x.values.dtype.name, x.zero_point, np.ndim(w.scale) > 0)
    return [checks.linear(api, x, w, step.y, float_bias=_bias(bias), relu=step.relu)]


def _dynamic_linear(call: Call, step: Step) -> list[Check]:
    weights, bias = torch.ops.quantized.linear_unpack(step[1])
    given = {"bias": _bias(bias), "relu": step.relu, "reduce_range": bool(step[2])}
    x, w = as_tensor(step[0]).values, as_tensor(weights)
    return [checks.dynamic("torch.ops.quantized.linear_dynamic", x, w, step.y.values, **given)]


def _lstm(call: Call, step: Step) -> list[Check]:
    given = step.arguments
    supported_if("batch_first" in given, "its input is a packed sequence")
    supported_if(len(given["params"]) == 1, "the tensors between its layers or directions cannot be seen")
    (kind, biases, _, reduce_range, packed), _ = given["params"][0].__getstate__()
    supported_if(kind == "quantized_dynamic", "its weights are not int8")
    order = np.arange(len(biases[0])).reshape(4, -1)[[0, 3, 1, 2]].ravel()  # input, output, forget, cell
    w, r = (
        Tensor(*(item[order] if np.ndim(item) else item for item in (matrix.values, matrix.scale, matrix.zero_point)))
        for matrix in (as_tensor(torch.ops.quantized.linear_unpack(weights)[0]) for weights in packed)
    )
    x, y = (as_tensor(item).values.swapaxes(0, int(given["batch_first"])) for item in (step[0], step.outputs[0]))
    h0, c0, c = (as_tensor(item).values[0] for item in (*given["hx"], step.outputs[2]))
    state = {"h0": h0, "c0": c0, "bias": as_tensor(biases[0] + biases[1]).values[order]}
    return [checks.lstm("torch.quantized_lstm", x, w, r, {"y": y, "c": c}, reduce_range=bool(reduce_range[0]), **state)]


def _binary(name: str, call: Call, step: Step) -> list[Check]:
    if not all(isinstance(step[position], torch.Tensor) and step[position].is_quantized for position in (0, 1)):
        return _scalar(name, call, step)
    a, b = as_tensor(step[0]), as_tensor(step[1])
    api = elementwise.binary_api(call, name, a.values, b.values)
    loop = {"layout": _layout(step[0], step[1]), "threads": torch.get_num_threads(), "relu": step.relu}
    return [checks.check(f"q{name}", api, step.y, **a.named("a"), **b.named("b"), **loop)]


def _scalar(name: str, call: Call, step: Step) -> list[Check]:
    codes, scalar = (step[0], step[1]) if getattr(step[0], "is_quantized", False) else (step[1], step[0])
    x, y = as_tensor(codes), step.y
    arguments = {**x.named("x"), "scalar": float(scalar), "dtype": x.values.dtype.name, "relu": step.relu}
    grid = {"y_scale": np.asarray(y.scale, np.float32), "y_zero_point": np.asarray(y.zero_point, np.int32)}
    return [Check(f"q{name}_scalar", f"torch.ops.quantized.{name}.Scalar", arguments, {"y": y.values, **grid})]


def _concatenation(call: Call, step: Step) -> list[Check]:
    parts, axis = step[0], step[1] % step[0][0].ndim
    api, options = rescale.concatenation_api(parts, axis), {"relu": step.relu, "layout": _layout(*parts)}
    return checks.concatenation(api, [as_tensor(part) for part in parts], step.y, axis, **options)


def _pool(name: str, call: Call, step: Step) -> list[Check]:
    given = step.arguments
    supported_if(not given.get("divisor_override"), "it has a divisor of its own")
    window = {"kernel": given["kernel_size"], "stride": given["stride"] or given["kernel_size"]}
    window |= {"padding": given["padding"], "ceil_mode": given["ceil_mode"], "layout": _layout(step[0])}
    window |= {"dilation": given["dilation"]} if "dilation" in given else {"count_padding": given["count_include_pad"]}
    api = pooling.pooling_api(call, name, step[0], given["ceil_mode"])
    return [checks.check(f"q{name}", api, step.y, **as_tensor(step[0]).named("x"), **window)]


def _adaptive_pool(call: Call, step: Step) -> list[Check]:
    x, y = as_tensor(step[0]), step.y
    kernel, rest = np.divmod(x.values.shape[-2:], y.values.shape[-2:])
    supported_if(not rest.any(), "its windows are of several sizes")
    window = {"kernel": kernel.tolist(), "stride": kernel.tolist(), "layout": _layout(step[0])}
    # In either layout, ATen's adaptive kernels round as its channels-first pooling does.
    api = pooling.pooling_api(call, "avg_pool2d", step[0], False).replace("channels-last", "channels-first")
    return [checks.check("qavg_pool2d", api, y, **x.named("x"), **window)]


def _clamp(call: Call, step: Step) -> list[Check]:
    """A limit becomes a code as torch's own quantizer makes it one."""
    name, x = _plain(step.kernel), step[0]
    ends = {"relu": (0, None), "relu6": (0, 6)}.get(name) or (step[1], step[2])
    clamps = {
        key: torch.quantize_per_tensor(torch.tensor(float(end)), x.q_scale(), x.q_zero_point(), x.dtype)
        .int_repr()
        .item()
        for key, end in zip(("qmin", "qmax"), ends, strict=True)
        if end is not None
    }
    return [checks.requantization(step.kernel, as_tensor(x), step.y, **clamps)]


def _conversion(op: str, call: Call, step: Step) -> list[Check]:
    x, y = as_tensor(step[0]), step.y
    codes = y if op == "quantize" else x
    supported_if(np.ndim(codes.scale) == 0, "it has a scale a channel")
    api = "torch.quantize_per_tensor" if op == "quantize" else "torch.Tensor.dequantize, per tensor"
    return [checks.conversion(op, api, x.values, y.values, codes)]


_CHECKS: dict[str, Callable[[Call, Step], list[Check]]] = {
    **dict.fromkeys(["conv1d", "conv2d"], partial(_convolution, "qconv2d")),
    **dict.fromkeys(["conv_transpose1d", "conv_transpose2d"], partial(_convolution, "qconv_transpose2d")),
    **{name: partial(_binary, name) for name in ("add", "mul")},
    **{f"{name}_scalar": partial(_scalar, name) for name in ("add", "mul")},
    **{name: partial(_pool, name) for name in ("avg_pool2d", "max_pool2d")},
    **dict.fromkeys(["relu", "relu6", "hardtanh", "clamp"], _clamp),
    "linear": _linear,
    "linear_dynamic": _dynamic_linear,
    "quantized_lstm": _lstm,
    "cat": _concatenation,
    "adaptive_avg_pool2d": _adaptive_pool,
    "quantize_per_tensor": partial(_conversion, "quantize"),
    "dequantize": partial(_conversion, "dequantize"),
}
