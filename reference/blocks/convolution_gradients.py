"""The backward passes of a convolution, and all three passes with their error bounds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from qconform.reference.core.arrays import Array
from qconform.reference.numerics.bounded import Bounded, sum_of_products
from qconform.reference.tensors.kernels.convolution import Geometry, convolve, windows


def input_gradient(grad: Array, w: Array, shape: tuple[int, ...], geometry: Geometry) -> Array:
    """The gradient of an NCHW input of this shape, given that of the output.

    >>> input_gradient(np.ones((1, 1, 1, 2)), np.array([[[[1.0, 10.0]]]]), (1, 1, 1, 3), Geometry()).tolist()
    [[[[1.0, 11.0, 10.0]]]]
    """
    batch, _, height, width = grad.shape
    filters = w.reshape(geometry.groups, -1, w[0].size).swapaxes(1, 2)
    shares = filters @ grad.reshape(batch, geometry.groups, -1, height * width)
    shares = shares.reshape(batch, shape[1], *w.shape[2:], height, width)
    (top, left), (bottom, right) = geometry.before, geometry.after
    (down, across), (tall, wide) = geometry.stride, geometry.dilation
    padded = np.zeros((batch, shape[1], top + shape[2] + bottom, left + shape[3] + right), shares.dtype)
    for row, column in np.ndindex(w.shape[2:]):
        touched = padded[:, :, row * tall :: down, column * wide :: across]
        touched[:, :, :height, :width] += shares[:, :, row, column]
    return padded[:, :, top : top + shape[2], left : left + shape[3]]


def weight_gradient(x: Array, grad: Array, shape: tuple[int, ...], geometry: Geometry) -> Array:
    """The gradient of OIHW weights of this shape, given that of the output.

    >>> weight_gradient(np.array([[[[1.0, 2.0, 4.0]]]]), np.ones((1, 1, 1, 2)), (1, 1, 1, 2), Geometry()).tolist()
    [[[[3.0, 6.0]]]]
    """
    by_group = geometry.groups, -1, grad[0, 0].size
    patches = windows(x, shape[2:], geometry)
    if x.shape[2:] == (1, 1) == grad.shape[2:]:  # one product for the whole batch, as in a linear layer
        rows = grad.reshape(len(x), geometry.groups, -1).transpose(1, 2, 0)
        return np.asarray(rows @ patches.reshape(len(x), geometry.groups, -1).swapaxes(0, 1)).reshape(shape)
    pairs = zip(grad, patches, strict=True)
    return np.asarray(sum(g.reshape(by_group) @ p.reshape(by_group).swapaxes(1, 2) for g, p in pairs)).reshape(shape)


@dataclass(frozen=True)
class Convolution:
    """A convolution of one input, which may be run and differentiated with several sets of weights."""

    x: Bounded
    geometry: Geometry

    def forward(self, w: Bounded) -> Bounded:
        return sum_of_products(lambda x, w: convolve(x, w, self.geometry), self.x, w, w.value[0].size)

    def input_gradient(self, grad: Bounded, w: Bounded) -> Bounded:
        shape = self.x.value.shape
        terms = w.value[:, 0].size // self.geometry.groups
        return sum_of_products(lambda w, grad: input_gradient(grad, w, shape, self.geometry), w, grad, terms)

    def weight_gradient(self, grad: Bounded, w: Bounded) -> Bounded:
        shape, terms = w.value.shape, grad.value[:, 0].size
        return sum_of_products(lambda x, grad: weight_gradient(x, grad, shape, self.geometry), self.x, grad, terms)

    def weight_gradient_sizes(self, grad: Bounded, w: Bounded) -> Array:
        """For each element of the weights' gradient, the sum of its absolute products."""
        return weight_gradient(self.x.magnitude, grad.magnitude, w.value.shape, self.geometry)
