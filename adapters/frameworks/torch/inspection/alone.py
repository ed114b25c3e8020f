"""One call of a TorchScript model as a model of its own, which takes and gives plain tensors."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from qconform.adapters.frameworks.torch.inspection.dispatch import Dispatch, as_tensor
from qconform.adapters.inspection.records import Excerpt


class _Layer(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, dispatch: Dispatch) -> None:
        super().__init__()
        self._op = dispatch.op
        self._leaves, self._nesting = tree_flatten(dispatch.arguments)
        for place, leaf in enumerate(self._leaves):
            if isinstance(leaf, torch.ScriptObject):  # a trace finds packed weights only as attributes
                setattr(self, f"packed_{place}", leaf)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        given = iter(inputs)
        leaves = [_like(next(given), leaf) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves]
        y = tree_leaves(self._op(**tree_unflatten(leaves, self._nesting)))[0]
        return y.int_repr() if y.is_quantized else y


def _like(values: torch.Tensor, original: torch.Tensor) -> torch.Tensor:
    """Its layout chooses the kernel."""
    if original.ndim == 4 and original.is_contiguous(memory_format=torch.channels_last):
        values = values.contiguous(memory_format=torch.channels_last)
    if not original.is_quantized:
        return values
    return torch._make_per_tensor_quantized_tensor(values, original.q_scale(), original.q_zero_point())


def alone(dispatch: Dispatch) -> Excerpt:
    tensors: list[Any] = [leaf for leaf in tree_leaves(dispatch.arguments) if isinstance(leaf, torch.Tensor)]
    inputs, file = [np.ascontiguousarray(as_tensor(x).values) for x in tensors], io.BytesIO()
    examples = tuple(torch.from_numpy(values.copy()) for values in inputs)
    torch.jit.save(torch.jit.trace(_Layer(dispatch), examples, check_trace=False), file)
    return Excerpt(np.frombuffer(file.getvalue(), np.uint8), inputs)
