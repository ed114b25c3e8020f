"""Two-dimensional convolution: its geometry, and the sums themselves as matrix products."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from qconform.reference.core.arguments import (
    InvalidArgument,
    require,
    require_axes,
    require_room,
)
from qconform.reference.core.arrays import Array

#: One number for both axes, or [height, width].
Pair = int | list[int]
#: As `Pair`, or [top, left, bottom, right], the order of ONNX.
Padding = int | list[int]

#: Windows are copied out in pieces of about this size, which stay in the cache. A piece is at least one output row.
PIECE_BYTES = 3 << 17


def _whole_numbers(field: str, value: Pair, least: int, lengths: tuple[int, ...], advice: str) -> list[int]:
    given = np.asarray(value)
    if given.dtype.kind not in "iu" or given.ndim > 1 or given.size not in lengths:
        raise InvalidArgument(field, f"{value} is not usable; give {advice}")
    numbers: list[int] = given.ravel().tolist()
    require(min(numbers) >= least, field, f"{min(numbers)} is too small; give {least} or more")
    return numbers


def as_pair(field: str, value: Pair, least: int) -> tuple[int, int]:
    numbers = _whole_numbers(field, value, least, (1, 2), "one whole number, or [height, width]")
    return numbers[0], numbers[-1]


@dataclass(frozen=True)
class Geometry:
    """How a window moves over an image. Each pair is (height, width)."""

    stride: tuple[int, int] = (1, 1)
    before: tuple[int, int] = (0, 0)
    after: tuple[int, int] = (0, 0)
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1

    @classmethod
    def of(cls, stride: Pair = 1, padding: Padding = 0, dilation: Pair = 1, groups: int = 1) -> Geometry:
        advice = "one whole number, [height, width] or [top, left, bottom, right]"
        top, left, bottom, right = (_whole_numbers("padding", padding, 0, (1, 2, 4), advice) * 4)[:4]
        (groups,) = _whole_numbers("groups", groups, 1, (1,), "one whole number")
        return cls(as_pair("stride", stride, 1), (top, left), (bottom, right), as_pair("dilation", dilation, 1), groups)

    def reach(self, kernel: tuple[int, ...]) -> tuple[int, int]:
        """The height and width that a dilated kernel covers."""
        return (kernel[0] - 1) * self.dilation[0] + 1, (kernel[1] - 1) * self.dilation[1] + 1

    def output_shape(self, x: Array, w: Array) -> tuple[int, int, int, int]:
        """Check that NCHW `x` and OIHW `w` can be convolved, and return the shape of the result."""
        _require_images(x, w, "[out, in / groups, height, width]")
        if x.shape[1] != w.shape[1] * self.groups:
            takes = f"takes {w.shape[1]} channels in each of {self.groups} groups"
            raise InvalidArgument("w", f"{takes}, but x has {x.shape[1]}; make the two agree")
        require(w.shape[0] % self.groups == 0, "groups", f"does not divide {w.shape[0]} outputs; give a divisor")
        reach = self.reach(w.shape[2:])
        padded = [x.shape[2 + axis] + self.before[axis] + self.after[axis] for axis in (0, 1)]
        if reach[0] > padded[0] or reach[1] > padded[1]:
            raise InvalidArgument("w", f"covers {list(reach)}, more than the padded x, {padded}; enlarge or pad x")
        height, width = ((padded[axis] - reach[axis]) // self.stride[axis] + 1 for axis in (0, 1))
        require_room("padding", [*x.shape[:2], *padded])
        require_room("w", [x.shape[0], w.shape[0], height, width])
        return x.shape[0], w.shape[0], height, width

    def transposed_shape(self, x: Array, w: Array, extra: tuple[int, int]) -> tuple[int, int, int, int]:
        """As `output_shape`, for a transposed convolution with IOHW `w` and the output padding `extra`."""
        _require_images(x, w, "[in, out / groups, height, width]")
        require(x.shape[1] == w.shape[0], "w", f"takes {w.shape[0]} channels, but x has {x.shape[1]}; make them agree")
        require(w.shape[0] % self.groups == 0, "groups", f"does not divide {w.shape[0]} inputs; give a divisor")
        fits = all(extra[axis] < max(self.stride[axis], self.dilation[axis]) for axis in (0, 1))
        require(fits, "output_padding", "is too large; give less than the stride or the dilation")
        reach = self.reach(w.shape[2:])
        full = [(x.shape[2 + axis] - 1) * self.stride[axis] + reach[axis] + extra[axis] for axis in (0, 1)]
        height, width = (full[axis] - self.before[axis] - self.after[axis] for axis in (0, 1))
        require(min(height, width) > 0, "padding", f"leaves nothing of the {full} output; give less")
        channels = max(x.shape[1], w.shape[1] * self.groups)
        require_room("stride", [x.shape[0], channels, *(full[axis] + reach[axis] - 1 for axis in (0, 1))])
        return x.shape[0], w.shape[1] * self.groups, height, width


def _require_images(x: Array, w: Array, weights: str) -> None:
    require_axes("x", x, 4, "[batch, channels, height, width]")
    require_axes("w", w, 4, weights)


def padded(x: Array, geometry: Geometry, fill: float) -> Array:
    (top, left), (bottom, right) = geometry.before, geometry.after
    if not (top or left or bottom or right):
        return x
    require_room("padding", [*x.shape[:2], top + x.shape[2] + bottom, left + x.shape[3] + right])
    framed = np.full((*x.shape[:2], top + x.shape[2] + bottom, left + x.shape[3] + right), fill, x.dtype)
    framed[:, :, top : top + x.shape[2], left : left + x.shape[3]] = x
    return framed


def windows(x: Array, kernel: tuple[int, ...], geometry: Geometry, fill: float = 0) -> Array:
    """A view [batch, channels, kernel height, kernel width, output height, output width] of `x` padded with `fill`."""
    x = padded(x, geometry, fill)
    view: Array = sliding_window_view(x, geometry.reach(kernel), axis=(2, 3))  # type: ignore[call-overload, unused-ignore]
    (down, across), (tall, wide) = geometry.stride, geometry.dilation
    return view[:, :, ::down, ::across, ::tall, ::wide].transpose(0, 1, 4, 5, 2, 3)


def evenly(count: int, most: int) -> int:
    """The size of the fewest nearly equal pieces of up to `most`."""
    return math.ceil(count / math.ceil(count / most))


def convolve(x: Array, w: Array, geometry: Geometry, zero: int = 0) -> Array:
    """Cross-correlate NCHW `x - zero` with OIHW `w`, padding with zeros, in the float type that they share.

    `x` may hold 8-bit codes, which are converted a few rows at a time.

    >>> convolve(np.ones((1, 1, 2, 3)), np.ones((1, 1, 2, 2)), Geometry.of(padding=[0, 1, 0, 0])).tolist()
    [[[[2.0, 4.0, 4.0]]]]
    """
    batch, outputs, height, width = geometry.output_shape(x, w)
    groups, depth, down = geometry.groups, w[0].size, geometry.stride[0]
    filters, x = w.reshape(groups, outputs // groups, depth), padded(x, geometry, zero)
    x = x.reshape(batch, groups, -1, *x.shape[2:])
    y = np.empty((batch, groups, outputs // groups, height, width), np.result_type(x, w))
    # Windows that run on over the end of a row are copied in far longer runs. That can pay for their useless sums.
    runs_on = geometry.stride == (1, 1) and (x.shape[-1] - width) * (outputs // groups) <= 8 * width
    columns = x.shape[-1] if runs_on else width
    fitting = max(1, PIECE_BYTES // (depth * columns * y.itemsize))
    rows, some_groups = evenly(height, fitting), min(max(1, fitting // height), groups)
    images = min(max(1, fitting // (height * groups)), batch)
    tall = (rows - 1) * down + geometry.reach(w.shape[2:])[0]
    band = np.zeros((images, some_groups, x.shape[2], tall + 1, x.shape[-1]), y.dtype)
    moves = np.multiply([geometry.dilation, geometry.stride], band.strides[3:]).ravel().tolist()
    patches = as_strided(band, (*band.shape[:3], *w.shape[2:], rows, columns), (*band.strides[:3], *moves))
    piece, sums = np.empty(patches.shape, y.dtype), np.empty((*band.shape[:2], y.shape[2], rows * columns), y.dtype)
    for image, group, row in product(range(0, batch, images), range(0, groups, some_groups), range(0, height, rows)):
        place = slice(image, image + images), slice(group, group + some_groups), slice(None)
        given, target = x[(*place, slice(row * down, row * down + tall))], y[(*place, slice(row, row + rows))]
        filled = slice(given.shape[0]), slice(given.shape[1])
        band[(*filled, slice(None), slice(given.shape[3]))] = given
        if zero:
            band -= zero
        piece[...] = patches
        np.matmul(filters[place[1]], piece.reshape(images, some_groups, depth, -1)[filled], out=sums[filled])
        target[...] = sums.reshape(*sums.shape[:3], rows, columns)[tuple(map(slice, target.shape))]
    return y.reshape(batch, outputs, height, width)


def as_forward(x: Array, w: Array, geometry: Geometry, extra: tuple[int, int], fill: int = 0) -> tuple[Array, Array]:
    """Restate a transposed convolution as a forward one with the same dilation and groups, and no stride or padding.

    Returns `x` spread out and surrounded with `fill`, and IOHW `w` mirrored and rearranged as OIHW.
    """
    batch, outputs, height, width = geometry.transposed_shape(x, w, extra)
    (tall, wide), (down, across), (top, left) = geometry.reach(w.shape[2:]), geometry.stride, geometry.before
    rows, columns = (x.shape[2] - 1) * down + 1, (x.shape[3] - 1) * across + 1
    size = rows + 2 * (tall - 1) + extra[0], columns + 2 * (wide - 1) + extra[1]
    spread = np.full((batch, x.shape[1], *size), fill, x.dtype)
    spread[:, :, tall - 1 : tall - 1 + rows : down, wide - 1 : wide - 1 + columns : across] = x
    filters = w.reshape(geometry.groups, -1, *w.shape[1:]).swapaxes(1, 2).reshape(outputs, -1, *w.shape[2:])
    return spread[:, :, top : top + height + tall - 1, left : left + width + wide - 1], filters[:, :, ::-1, ::-1]
