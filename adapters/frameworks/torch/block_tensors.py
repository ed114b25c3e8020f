"""Moving the parts of a block format in and out of torch, for every library that stands on it."""

from __future__ import annotations

import torch

from qconform.adapters.api import Array, Call
from qconform.adapters.frameworks.torch import get, put


def put_as(call: Call, values: Array, dtype: str) -> torch.Tensor:
    return put(call, values).to(getattr(torch, dtype))


def get_floats(call: Call, tensor: torch.Tensor) -> Array:
    return get(call, tensor.float())


def get_bytes(call: Call, tensor: torch.Tensor) -> Array:
    return get(call, tensor.contiguous().view(torch.uint8))


def put_signed(call: Call, numbers: Array, shift: int) -> torch.Tensor:
    """Codes or zero points as int8, `shift` lower."""
    return (put(call, numbers).int() - shift).to(torch.int8)


def get_unsigned(call: Call, numbers: torch.Tensor, shift: int) -> Array:
    return get(call, (numbers.int() + shift).to(torch.uint8))
