"""The calls that a TorchScript model makes, as nodes."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from qconform.adapters.api import Array, Call, supported_if
from qconform.adapters.frameworks.torch.inspection.dispatch import Dispatch, as_tensor, plain
from qconform.adapters.frameworks.torch.inspection.kernels import CHECKS
from qconform.adapters.frameworks.torch.inspection.other_kernels import FORMULAS
from qconform.adapters.inspection.records import DEQUANTIZED, IN_FLOAT, MOVE, WITHOUT_VNNI, Node, Tensor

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
    "linear_dynamic_fp16": "linear",
    "quantized_lstm": "lstm",
    **dict.fromkeys(["embedding_byte", "embedding_4bit"], "embedding"),
    "add_scalar": "add",
    "mul_scalar": "mul",
    "quantize_per_tensor": "quantize",
}
#: Is given the name and the values of a float layer's output, and returns what later layers get.
Onward = Callable[[str, Array], Array]


def role(kernel: str) -> str:
    return MOVE if plain(kernel) in _MOVES else _ROLES.get(plain(kernel), plain(kernel))


def as_outputs(returned: Any) -> dict[str, Tensor]:
    tensors = (leaf for leaf in tree_leaves(returned) if isinstance(leaf, torch.Tensor))
    return {f"output {index}": as_tensor(y) for index, y in enumerate(tensors)}


def hand_on(onward: Onward | None, node: Node, y: torch.Tensor) -> None:
    """Put in `y` what later ops are to get in its place. The node keeps its own output."""
    if onward and node.output and (values := onward(node.writes[0], node.output.values)) is not node.output.values:
        y.copy_(torch.from_numpy(values))


def holds_codes(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_quantized or tensor.dtype == torch.int8)


def describe(call: Call, node: Node, dispatch: Dispatch) -> None:
    tensors = [leaf for leaf in tree_leaves([dispatch.arguments, dispatch.outputs]) if isinstance(leaf, torch.Tensor)]
    is_kernel = any(x.is_quantized for x in tensors) or "quantized" in dispatch.kernel
    in_other_ways = (
        dispatch.quantized_weights or any(map(holds_codes, tensors)) or re.search("quantize|pack_mm", dispatch.kernel)
    )
    supported_if(is_kernel or in_other_ways, IN_FLOAT)
    node.multiply_adds = multiply_adds(dispatch)
    supported_if(is_kernel and "decomposed" not in dispatch.kernel, DEQUANTIZED)
    check, formula = CHECKS.get(plain(dispatch.kernel)), FORMULAS.get(plain(dispatch.kernel))
    node.describe(check and partial(check, call, dispatch), formula and partial(formula, dispatch))
    if call.variant != "qnnpack" and node.checks and "w" in node.checks[0].arguments:
        given = node.checks[0].arguments
        is_depthwise = given.get("groups", 1) > 1 == given["w"].shape[1]
        node.saturates_on = "every x86 CPU" if is_depthwise and "FBGEMM" in node.checks[0].api else WITHOUT_VNNI


def multiply_adds(dispatch: Dispatch) -> int:
    name, y = plain(dispatch.kernel), dispatch.outputs[0]
    if re.match(r"conv(\dd|_transpose|olution)", name):
        w = dispatch[1] if isinstance(dispatch[1], torch.Tensor) else dispatch[1].unpack()[0]
        return int((dispatch[0] if "transpose" in name else y).numel() * w[0].numel())
    if re.search("linear$|linear_dynamic|mm$|matmul", name) and "bilinear" not in name:
        return int(y.numel() * dispatch[int(name == "addmm")].shape[-1])
    if re.fullmatch("quantized_(lstm|gru)", name):
        gates, (cells, _, hidden), width = 4 if "lstm" in name else 3, dispatch.outputs[1].shape, y.shape[-1]
        inputs = [dispatch[0].shape[-1] if cell * hidden < width else width for cell in range(cells)]
        return int(y.numel() // width * sum(gates * hidden * (size + hidden) for size in inputs))
    return 0
