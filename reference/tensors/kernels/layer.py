"""The operands of a weighted integer kernel, and their exact sums of products."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.tensors.kernels import row_pairs
from qconform.reference.tensors.kernels.convolution import PIECE_BYTES, Geometry, as_forward, convolve, windows

#: Float32 holds every integer up to this.
_FLOAT32_INTEGERS = 2**24
#: BLAS packs `x` anew for each piece of the weights, which must be large enough to pay for that.
_FEWEST_ROWS = 256


@dataclass(frozen=True, eq=False)
class Layer:
    """A product of matrices, `x` [..., n, k] and `w` [..., out, k]; or, with a `geometry`, a convolution."""

    x: Array
    x_scale: Array
    x_zero_point: int
    #: Integers, as the op takes them.
    w: Array
    #: Each of these has one value, or one an output channel.
    w_scale: Array
    w_zero_point: Array
    geometry: Geometry | None = None
    #: Present if the convolution is transposed.
    output_padding: tuple[int, int] | None = None

    @property
    def outputs(self) -> int:
        """The number of output channels."""
        if self.geometry is None:
            return int(self.w.shape[-2])
        return int(len(self.w) if self.output_padding is None else self.w.shape[1] * self.geometry.groups)

    @property
    def weight_sums(self) -> Array:
        """For each output channel, the sum of its w - w_zero_point."""
        w = self.w if self.geometry is None else self.forward(self.x)[1].reshape(self.outputs, -1)
        return f64(w.sum(-1, dtype=np.int64) - w.shape[-1] * f64(self.w_zero_point))

    def per_output(self, values: Array) -> Array:
        """Shape one value an output channel so that it broadcasts against the output."""
        return values if self.geometry is None or values.ndim == 0 else values.reshape(-1, 1, 1)

    def forward(self, x: Array, fill: int = 0) -> tuple[Array, Array, Geometry]:
        """A convolution of `x`, transposed or not, as a forward one: its input, its OIHW weights and its geometry."""
        assert self.geometry is not None
        if self.output_padding is None:
            return x, self.w, self.geometry
        dense = Geometry(dilation=self.geometry.dilation, groups=self.geometry.groups)
        return *as_forward(x, self.w, self.geometry, self.output_padding, fill), dense

    @cached_property
    def sums(self) -> Array:
        """The sums of (x - x_zero_point) * (w - w_zero_point), exact, as floats."""
        if self.geometry is None:
            return _product(np.subtract(self.x, self.x_zero_point, dtype=np.float32), self.w, f32(self.w_zero_point))
        reach = max(int(self.x.max()) - self.x_zero_point, self.x_zero_point - int(self.x.min()))
        x, w, geometry = self.forward(self.x, self.x_zero_point)
        w = f32(w) - f32(self.w_zero_point).reshape(-1, 1, 1, 1)
        fits = _fits_float32(w.reshape(len(w), -1), reach)
        if fits and row_pairs.pays(x, w, geometry):
            filters = row_pairs.mixed_filters(w)
            if _fits_float32(filters, 4 * reach):  # inputs come in pairs, and weights in halves
                return row_pairs.convolve_pairs(x, filters, geometry, self.x_zero_point)
        return convolve(x, w if fits else f64(w), geometry, self.x_zero_point)

    def terms(self, x: Array, fill: int) -> tuple[Array, Array]:
        """The factors of each sum, as views: of `x`, padded with `fill`, and of the weights.

        Both end in [taps down, taps across, channels], and what comes before broadcasts to the output's shape, but
        with its channel axis split into [groups, channels of a group].
        """
        if self.geometry is None:
            return x[..., :, None, None, None, :], self.w[..., None, :, None, None, :]
        x, w, geometry = self.forward(x, fill)
        patches = windows(x, w.shape[2:], geometry, fill)
        patches = patches.reshape(len(x), geometry.groups, 1, -1, *patches.shape[2:]).transpose(0, 1, 2, 6, 7, 4, 5, 3)
        filters = w.transpose(0, 2, 3, 1).reshape(geometry.groups, -1, 1, 1, *w.shape[2:], w.shape[1])
        if self.output_padding is not None:  # undo the mirroring, so that the taps are in the order given
            return patches[..., ::-1, ::-1, :], filters[..., ::-1, ::-1, :]
        return patches, filters


def _fits_float32(rows: Array, reach: float) -> bool:
    """Whether float32 holds every partial sum of these rows times numbers up to `reach`, in whatever order BLAS adds.

    Otherwise float64 does: products of 8-bit codes are below 2^16, and 2^37 of them are more than memory holds.
    """
    return reach * float(np.abs(rows).sum(-1).max()) < _FLOAT32_INTEGERS


def _product(x: Array, w: Array, w_zero_point: Array) -> Array:
    """The exact product of float32 integers `x` and the codes `w`, which are converted a few rows at a time."""
    zero_points = np.broadcast_to(w_zero_point, w.shape[-2])[:, None]
    heaviest = max(float(w.max()) - float(w_zero_point.min()), float(w_zero_point.max()) - float(w.min()))
    fits = _fits_float32(x, heaviest) or _fits_float32(f32(w) - zero_points, float(np.abs(x).max()))
    x = x if fits else f64(x)
    y = np.empty((*np.broadcast_shapes(x.shape[:-2], w.shape[:-2]), x.shape[-2], w.shape[-2]), x.dtype)
    rows = max(_FEWEST_ROWS, PIECE_BYTES * w.shape[-2] // (w.size * x.itemsize))
    room = np.empty_like(w[..., :rows, :], x.dtype)
    for row in range(0, w.shape[-2], rows):
        piece = room[..., : w.shape[-2] - row, :]
        piece[...] = w[..., row : row + rows, :]
        if w_zero_point.any():
            piece -= zero_points[row : row + rows]
        np.matmul(x, piece.swapaxes(-1, -2), out=y[..., row : row + rows])
    return y
