"""Sliding windows and convolution, for integers and floats alike."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from faults.plain.base import Plain


def pair(value):
    return np.resize(value, 2).tolist()


class Windows(Plain):
    dilation = 1

    def sides(self):
        """The padding at the top, left, bottom and right."""
        return np.resize(self.padding, 4).tolist()

    def reach(self, kernel):
        return [(size - 1) * gap + 1 for size, gap in zip(kernel, pair(self.dilation), strict=True)]

    def pad(self, x, value=0):
        top, left, bottom, right = self.sides()
        return np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=value)

    def windows(self, padded, kernel):
        """[image, channel, row, column, kernel row, kernel column]."""
        (down, across), (tall, wide) = pair(self.stride), pair(self.dilation)
        return sliding_window_view(padded, self.reach(kernel), (2, 3))[:, :, ::down, ::across, ::tall, ::wide]

    def grouped(self, x):
        """[image, group, channel of the group, ...]."""
        return x.reshape(len(x), self.groups, x.shape[1] // self.groups, *x.shape[2:])

    def patches(self, x, kernel):
        """[group, image, row, column, tap]."""
        patches = self.grouped(self.windows(self.pad(x), kernel)).transpose(1, 0, 3, 4, 2, 5, 6)
        return patches.reshape(*patches.shape[:4], np.prod(patches.shape[4:]))

    def convolve(self, x, w, matmul):
        patches = self.patches(x, w.shape[2:])
        filters = w.reshape(self.groups, -1, patches.shape[-1]).swapaxes(1, 2)
        y = matmul(patches.reshape(self.groups, -1, patches.shape[-1]), filters)
        y = y.reshape(*patches.shape[:4], filters.shape[2]).transpose(1, 0, 4, 2, 3)
        return y.reshape(len(x), len(w), *y.shape[3:])

    def deposit(self, place, values):
        place += values

    def scatter(self, x, w, size, matmul):
        """The transpose of `convolve`, onto images of this size before their padding is cut off."""
        (down, across), (tall, wide), (images, _, rows, columns) = pair(self.stride), pair(self.dilation), x.shape
        pixels = self.grouped(x).transpose(1, 0, 3, 4, 2).reshape(self.groups, -1, len(w) // self.groups)
        parts = matmul(pixels, w.reshape(self.groups, len(w) // self.groups, -1))
        parts = parts.reshape(self.groups, images, rows, columns, *w.shape[1:]).transpose(5, 6, 1, 0, 4, 2, 3)
        y = np.zeros((images, self.groups * w.shape[1], *size), parts.dtype)
        for i, j in np.ndindex(w.shape[2:]):
            place = y[:, :, i * tall :: down, j * wide :: across][:, :, :rows, :columns]
            self.deposit(place, parts[i, j].reshape(place.shape))
        top, left, bottom, right = self.sides()
        return y[:, :, top : size[0] - bottom, left : size[1] - right]
