"""The operands of a weighted integer kernel, and their exact sums of products."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.tensors.convolution import Geometry, as_forward, convolve, windows

#: Float32 holds every integer up to this.
_FLOAT32_INTEGERS = 2**24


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
        reach = max(int(self.x.max()) - self.x_zero_point, self.x_zero_point - int(self.x.min()))
        if self.geometry is None:
            w = _exact_weights(f32(self.w) - f32(self.w_zero_point).reshape(-1, 1), reach, -1)
            return np.asarray(np.subtract(self.x, self.x_zero_point, dtype=w.dtype) @ w.swapaxes(-1, -2))
        x, w, geometry = self.forward(self.x, self.x_zero_point)
        w = _exact_weights(f32(w) - f32(self.w_zero_point).reshape(-1, 1, 1, 1), reach, (1, 2, 3))
        return convolve(x, w, geometry, self.x_zero_point)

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


def _exact_weights(w: Array, reach: int, summed: int | tuple[int, ...]) -> Array:
    """The weights in the narrowest float type in which the sums are exact, in whatever order BLAS adds.

    No partial sum exceeds `reach` * sum |w|. Products are below 2^16, so float64 is exact up to 2^37 terms, which is
    more than memory holds.
    """
    largest = reach * float(np.abs(w).sum(summed, dtype=np.float64).max())
    return w if largest <= _FLOAT32_INTEGERS else f64(w)
