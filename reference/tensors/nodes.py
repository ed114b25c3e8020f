"""One layer of a whole model."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from qconform.reference.core.arrays import Array
from qconform.reference.tensors.kernels.convolution import Geometry

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Node:
    """One layer, with the batch norm and the ReLU that frameworks fuse into it."""

    name: str
    type: str
    #: Of one sample of its output.
    shape: Shape
    tensors: dict[str, Array] = field(default_factory=dict)
    outputs: int = 0
    kernel: int = 1
    stride: int = 1
    padding: int = 0
    groups: int = 1
    bias: bool = False
    batch_norm: bool = False
    relu: bool = False
    skip: str = ""
    slope: float = 0.0

    @property
    def weighted(self) -> bool:
        return "w" in self.tensors

    @property
    def rearranges(self) -> bool:
        """It makes no new values, so its output stays on the grid of its input."""
        return self.type in ("max_pool", "flatten")

    @property
    def geometry(self) -> Geometry:
        """Every weighted layer is computed as a convolution. A batched product has one group a matrix."""
        groups = self.shape[0] if self.type == "batch_matmul" else self.groups
        return Geometry.of(self.stride, self.padding, groups=groups)

    @property
    def channels(self) -> int:
        return int(self.outputs * (self.shape[0] if self.type == "batch_matmul" else 1))

    def as_images(self, x: Array) -> Array:
        if self.type == "batch_matmul":
            return x.reshape(len(x), -1, x.shape[-1], 1)
        return x if self.type == "conv" else x[..., None, None]

    def as_filters(self, w: Array) -> Array:
        return w if self.type == "conv" else w.reshape(self.channels, -1, 1, 1)

    def from_images(self, y: Array) -> Array:
        return y.reshape(len(y), *self.shape)

    def per_channel(self, tensor: str) -> Array:
        """A tensor with one value an output, as [channels, 1, 1]. An absent bias is zeros."""
        return np.resize(self.tensors.get(tensor, np.zeros(1, np.float32)), self.channels)[:, None, None]
