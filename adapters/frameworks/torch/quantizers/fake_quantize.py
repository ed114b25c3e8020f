from __future__ import annotations

from typing import Any

import numpy as np
import torch

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.frameworks.torch import get, put, select
from qconform.adapters.frameworks.torch.quantizers.quantize import parameters


def fake_quantize(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    given = Quantizer(**params)
    select(call, ops_only=True)
    source = put(call, x).requires_grad_()
    if call.variant == "fused":
        y = _fused(call, source, given.scale, given.zero_point, given.qmin, given.qmax, given.axis)
    elif call.variant == "pt2e":
        grid = parameters(call, x, given.scale, given.zero_point, given.axis)
        if given.axis is None:
            return _round_trip(call, source.detach(), *grid, given.qmin, given.qmax, getattr(torch, given.dtype))
        call.using("torch.ops.quantized_decomposed.fake_quant_per_channel")
        y = torch.ops.quantized_decomposed.fake_quant_per_channel(source, *grid, given.qmin, given.qmax)
    else:
        name = "fake_quantize_per_tensor_affine" if given.axis is None else "fake_quantize_per_channel_affine"
        call.using(f"torch.{name}")
        y = getattr(torch, name)(
            source, *parameters(call, x, given.scale, given.zero_point, given.axis), given.qmin, given.qmax
        )
    y.backward(put(call, grad))
    return {"y": get(call, y), "dx": get(call, source.grad)}


def _round_trip(call: Call, x: torch.Tensor, *grid: Any) -> Outputs:
    """The pair of ops that a converted PT2E model runs in place of a fake quantizer."""
    ops = torch.ops.quantized_decomposed
    call.using("torch.ops.quantized_decomposed.quantize_per_tensor, then dequantize_per_tensor")
    call.omit("dx", "the per-tensor ops of a converted model have no gradient")
    return {"y": get(call, ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *grid), *grid))}


def _fused(
    call: Call, x: torch.Tensor, scale: Any, zero_point: Any, qmin: int, qmax: int, axis: int | None
) -> torch.Tensor:
    """The fused op with its observer off. It derives its parameters from the stored range on every call."""
    supported_if(axis is None or axis % x.ndim == 0, "the fused op takes channels on axis 0 only")
    channels = 1 if axis is None else x.shape[axis]
    scales, zero_points = (per_channel(scale, channels, "float32"), per_channel(zero_point, channels, "float32"))
    call.using(f"torch.fused_moving_avg_obs_fake_quant, per {'tensor' if axis is None else 'channel'}")
    return torch.fused_moving_avg_obs_fake_quant(
        x,
        observer_on=put(call, np.array([0])),
        fake_quant_on=put(call, np.array([1])),
        running_min=put(call, (qmin - zero_points) * scales),
        running_max=put(call, (qmax - zero_points) * scales),
        scale=put(call, scales),
        zero_point=put(call, zero_points.astype(np.int32)),
        averaging_const=0.01,
        quant_min=qmin,
        quant_max=qmax,
        ch_axis=-1 if axis is None else 0,
        per_row_fake_quant=axis is not None,
    )
