"""The layers without weights, with error bounds."""

import numpy as np

from qconform.reference.core.arrays import Array, f32
from qconform.reference.numerics.bounded import Bounded, leaky, rectify
from qconform.reference.tensors.nodes import Node


def pool_windows(x: Array, size: int) -> Array:
    """[batch, channels, rows, columns, size * size]. What does not fill a window is dropped."""
    batch, channels, rows, columns = *x.shape[:2], x.shape[2] // size, x.shape[3] // size
    tiles = x[:, :, : rows * size, : columns * size].reshape(batch, channels, rows, size, columns, size)
    return tiles.swapaxes(3, 4).reshape(batch, channels, rows, columns, -1)


def slope_of(node: Node) -> float:
    return float(node.tensors["slope"][0] if node.type == "prelu" else f32(node.slope))


def unweighted(node: Node, x: Bounded, skip: Bounded | None) -> Bounded:
    """The layer's output before its ReLU."""
    if skip is not None:
        return x + skip
    if node.type == "max_pool":
        return x.moved(lambda values: pool_windows(values, node.kernel).max(-1))
    if node.type == "flatten":
        return x.moved(lambda values: values.reshape(len(values), -1))
    if node.type == "sigmoid":
        # Its slope is at most 1/4. Libraries promise a few ulp of 1, not of a small result.
        return Bounded(1 / (1 + np.exp(-x.value)), x.error / 4 + 8 * x.precision.unit_roundoff, x.precision)
    return leaky(x, slope_of(node))


def activated(node: Node, y: Bounded) -> Bounded:
    return rectify(y, None)[0] if node.relu else y
