"""The quantized kernels of a TorchScript model that the reference lacks, as ONNX's ops on real values."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from qconform.adapters.api import supported_if
from qconform.adapters.frameworks.torch.inspection.dispatch import Dispatch, as_tensor
from qconform.adapters.frameworks.torch.inspection.formulas import pool
from qconform.adapters.inspection.records import Formula, Tensor


def _given(tensor: torch.Tensor | None) -> Tensor | None:
    return None if tensor is None else _laid_out(tensor)


def _laid_out(tensor: torch.Tensor) -> Tensor:
    """With scales that broadcast over the values."""
    x = as_tensor(tensor)
    if not tensor.is_quantized:
        return x
    shape = [-1, *[1] * (tensor.ndim - 1 - tensor.q_per_channel_axis())] if np.ndim(x.scale) else []
    return Tensor(x.values, np.asarray(x.scale, np.float32).reshape(shape), np.reshape(x.zero_point, shape))


def _formula(op: str, dispatch: Dispatch, *inputs: torch.Tensor | None, **attributes: Any) -> Formula:
    limits = 0 if dispatch.relu else None, None
    return Formula(op, list(map(_given, inputs)), _laid_out(dispatch.outputs[0]), attributes, limits)


def _affine(dispatch: Dispatch, channels: int) -> list[torch.Tensor]:
    gain, shift = dispatch.arguments["weight"], dispatch.arguments["bias"]
    return [torch.ones(channels) if gain is None else gain, torch.zeros(channels) if shift is None else shift]


def _batch_norm(dispatch: Dispatch) -> Formula:
    given, affine = dispatch.arguments, _affine(dispatch, dispatch[0].shape[1])
    return _formula(
        "BatchNormalization", dispatch, dispatch[0], *affine, given["mean"], given["var"], epsilon=given["eps"]
    )


def _group_norm(dispatch: Dispatch) -> Formula:
    channels = dispatch[0].shape[1]
    settings = {"num_groups": dispatch.arguments.get("num_groups", channels), "epsilon": dispatch.arguments["eps"]}
    return _formula("GroupNormalization", dispatch, dispatch[0], *_affine(dispatch, channels), **settings)


def _convolution(dispatch: Dispatch) -> Formula:
    packed = dispatch[1]
    window = {"strides": packed.stride(), "dilations": packed.dilation(), "pads": 2 * packed.padding()}
    return _formula("Conv", dispatch, dispatch[0], *packed.unpack(), group=packed.groups(), **window)


def _half_linear(dispatch: Dispatch) -> Formula:
    w, bias = torch.ops.quantized.linear_unpack_fp16(dispatch[1])
    return _formula("Gemm", dispatch, dispatch[0].reshape(-1, w.shape[1]), w, bias, transB=1)


def _embedding(dispatch: Dispatch) -> Formula:
    """Its zero points are floats, which it stores times the scale, in float16 for 4-bit codes."""
    supported_if(not dispatch.arguments.get("pruned_weights"), "its table is pruned")
    table, ids = torch.ops.quantized.embedding_bag_unpack(dispatch[0]), dispatch[1].reshape(-1)
    codes = table.int_repr().reshape(len(table), -1)[ids]
    if table.dtype == torch.quint4x2:
        codes = torch.stack([codes & 15, codes >> 4], -1).flatten(1)
    scales, zeros = (
        grid[ids, None].float() for grid in (table.q_per_channel_scales(), table.q_per_channel_zero_points())
    )
    rows = torch.stack([codes.float(), -zeros.expand(codes.shape)], -1)
    return _formula("MatMul", dispatch, rows, scales[:, None].expand(-1, 2, 1))


def _pool(op: str, rank: int, dispatch: Dispatch) -> Formula:
    return pool(op, rank, tree_map_only(torch.Tensor, _laid_out, dispatch.arguments), _laid_out(dispatch.outputs[0]))


def _adaptive_pool(dispatch: Dispatch) -> Formula:
    """As a product with the weight of each element in each window."""
    x, y = dispatch[0], dispatch.outputs[0]
    rank, weights = len(dispatch[1]), torch.ones(1, 1, dtype=torch.float64)
    for length, size in zip(x.shape[-rank:], y.shape[-rank:], strict=True):
        places, windows = torch.arange(length)[:, None], torch.arange(size)
        inside = (places >= windows * length // size) & (places < -(-(windows + 1) * length // size))
        weights = torch.kron(weights, inside / inside.sum(0).double())
    return _formula("MatMul", dispatch, x.reshape(-1, len(weights)), weights.float())


FORMULAS: dict[str, Callable[[Dispatch], Formula]] = {
    **dict.fromkeys(["batch_norm", "batch_norm1d", "batch_norm2d", "batch_norm3d"], _batch_norm),
    **dict.fromkeys(["group_norm", "instance_norm"], _group_norm),
    **dict.fromkeys(["embedding_byte", "embedding_4bit"], _embedding),
    **{f"adaptive_avg_pool{rank}d": _adaptive_pool for rank in (1, 2, 3)},
    **{f"max_pool{rank}d": partial(_pool, "MaxPool", rank) for rank in (1, 3)},
    **{f"avg_pool{rank}d": partial(_pool, "AveragePool", rank) for rank in (1, 3)},
    "conv3d": _convolution,
    "linear_dynamic_fp16": _half_linear,
    "matmul": lambda dispatch: _formula("MatMul", dispatch, dispatch[0], dispatch[1]),
}
