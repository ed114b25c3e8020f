"""Exact sums of a convolution with three rows of taps, in two thirds of the multiplications.

This is Winograd's F(2, 3) along the height (Lavin and Gray, 2016). Two output rows over the input rows d0 to d3 are
m0 + m1 + m2 and m1 - m2 - m3, where each m is a convolution with one row of taps:

    m0 = (d0 - d2) * g0    m1 = (d1 + d2) * (g0 + g1 + g2) / 2
    m3 = (d1 - d3) * g2    m2 = (d2 - d1) * (g0 - g1 + g2) / 2

For integers nothing rounds, as long as float32 holds every partial sum in halves.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qconform.reference.core.arrays import Array, f32
from qconform.reference.tensors.kernels.convolution import PIECE_BYTES, Geometry, evenly, padded

_MIXES = f32([[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]])


def pays(x: Array, w: Array, geometry: Geometry) -> bool:
    plain = geometry.stride == geometry.dilation == (1, 1) and geometry.groups == 1
    return plain and w.shape[2] == 3 and min(w.shape[:2]) >= 32 and x[0, 0].size >= 400


def mixed_filters(w: Array) -> Array:
    """The filters of m0 to m3 for OIHW `w`: [4, out, in * width]."""
    of_taps = (_MIXES[:, :, None, None] * np.eye(w.shape[3], dtype=np.float32)).reshape(4, -1, w.shape[3])
    return np.asarray(w.reshape(-1, w[0, 0].size) @ of_taps).reshape(4, len(w), -1)


def convolve_pairs(x: Array, filters: Array, geometry: Geometry, zero: int) -> Array:
    """As `convolve`, in float32 and with the `mixed_filters`.

    >>> x, w = np.arange(5).reshape(1, 1, 5, 1), f32([1, 10, 100]).reshape(1, 1, 3, 1)
    >>> convolve_pairs(x, mixed_filters(w), Geometry(), 0).ravel().tolist()
    [210.0, 321.0, 432.0]
    """
    (batch, channels), outputs = x.shape[:2], filters.shape[1]
    height, taps = x.shape[2] + geometry.before[0] + geometry.after[0] - 2, filters.shape[2] // channels
    x = padded(x, Geometry(before=geometry.before, after=(geometry.after[0] + height % 2, geometry.after[1])), zero)
    pairs, columns = x.shape[2] // 2 - 1, x.shape[3]
    y = np.empty((batch, outputs, pairs, 2, columns - taps + 1), np.float32)
    some = evenly(pairs, max(1, PIECE_BYTES // (filters.shape[2] * columns * y.itemsize)))
    # Rows and channels lie end to end, so that every pass below has long runs. Sums that straddle two rows are dropped.
    run = some * columns
    rows, mixed = (
        np.zeros((2, channels, some + 1, columns), np.float32),
        np.zeros((channels, run + columns), np.float32),
    )
    (d0, d1), (d2, d3), into = (
        rows.reshape(2, -1)[:, :-columns],
        rows.reshape(2, -1)[:, columns:],
        mixed.ravel()[:-columns],
    )
    windows = sliding_window_view(mixed, run, axis=1)[:, :taps]
    patches, m = np.empty(windows.shape, np.float32), np.empty((4, outputs, run), np.float32)
    mixes = (np.subtract, d0, d2), (np.add, d1, d2), (np.subtract, d2, d1), (np.subtract, d1, d3)
    for image in range(batch):
        for pair in range(0, pairs, some):
            given = x[image].reshape(channels, -1, 2, columns)[:, pair : pair + some + 1].transpose(2, 0, 1, 3)
            rows[:, :, : given.shape[2]] = given
            for index, (mix, first, second) in enumerate(mixes):
                mix(first, second, out=into)
                if mix is np.add:  # in a difference, the zero point cancels
                    into -= 2 * zero
                patches[...] = windows
                np.matmul(filters[index], patches.reshape(-1, run), out=m[index])
            m[0] += m[1] + m[2]  # the halves first, which makes them whole
            m[1] -= m[2]
            m[1] -= m[3]
            both = m[:2].reshape(2, outputs, some, columns).transpose(1, 2, 0, 3)
            y[image, :, pair : pair + some] = both[:, : pairs - pair, :, : y.shape[-1]]
    return y.reshape(batch, outputs, 2 * pairs, -1)[:, :, :height]
