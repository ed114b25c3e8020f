"""torch's float and quantized tensors, as `qconform.live` reads them."""

from __future__ import annotations

import torch

from qconform.adapters.api import Array, broadcastable
from qconform.adapters.live.contract import Limits

_CODES = {torch.quint8: (0, 255), torch.qint8: (-128, 127), torch.quint4x2: (0, 15), torch.quint2x4: (0, 3)}


class TorchTensors:
    def is_tensor(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def tensor(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array.copy())

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().clone(memory_format=torch.preserve_format)

    def dequantize(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.dequantize() if tensor.is_quantized else self.copy(tensor)

    def requantize(self, tensor: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        if like.ndim == 4 and not like.is_contiguous() and like.is_contiguous(memory_format=torch.channels_last):
            tensor = tensor.contiguous(memory_format=torch.channels_last)  # kernels differ by layout
        if not like.is_quantized:
            return self.copy(tensor)
        if like.qscheme() == torch.per_tensor_affine:
            return torch.quantize_per_tensor(tensor, like.q_scale(), like.q_zero_point(), like.dtype)
        grid = like.q_per_channel_scales(), like.q_per_channel_zero_points(), like.q_per_channel_axis()
        return torch.quantize_per_channel(tensor, *grid, like.dtype)

    def array(self, tensor: torch.Tensor) -> Array | None:
        return real(tensor) if tensor.is_quantized or tensor.is_floating_point() else None


def real(tensor: torch.Tensor) -> Array:
    tensor = tensor.dequantize() if tensor.is_quantized or is_from(type(tensor), "torchao") else tensor
    values: Array = tensor.detach().cpu().to(torch.promote_types(tensor.dtype, torch.float32)).numpy()
    return values


def stored_limits(tensor: torch.Tensor) -> Limits | None:
    """The grid of a quantized tensor. Kernels saturate at the ends of the type, whatever range was observed."""
    if not tensor.is_quantized or tensor.dtype not in _CODES:
        return None
    if tensor.qscheme() == torch.per_tensor_affine:
        return Limits.of(tensor.q_scale(), tensor.q_zero_point(), *_CODES[tensor.dtype])
    grid = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    scale, zero_point = (broadcastable(real(part), tensor.ndim, tensor.q_per_channel_axis()) for part in grid)
    return Limits.of(scale, zero_point, *_CODES[tensor.dtype])


def is_from(kind: type, package: str) -> bool:
    return any(base.__module__.startswith(package) for base in kind.__mro__)
