"""Faults in the loop around the arithmetic: tails, threads, indices and layouts."""

import numpy as np

from faults.catalogue.codes import QUANTIZERS, RESCALING
from faults.catalogue.registry import fault

FLAT = (*QUANTIZERS, "qadd", "qmul", "requantize")


def in_tail(values, lanes):
    """The elements that a vector loop leaves to the scalar one."""
    return (np.arange(np.size(values)) >= np.size(values) // lanes * lanes).reshape(np.shape(values))


@fault("quantize", *RESCALING, "dequantize", "qmax_pool2d", "qadd_scalar", "qmul_scalar", "lsq", "dynamic_linear")
@fault("fake_quantize", named="tail-of-8-elements-unwritten")
class TailDropped:
    def store(self, y):
        return np.where(in_tail(y, 8) & (y.size > 8), 0, y)


@fault(*FLAT)
@fault("qsub")
class TailTruncates:
    def round(self, steps):
        return np.where(in_tail(steps, 16), np.trunc(steps), np.rint(steps))


@fault(*FLAT)
class TailNotClamped:
    def clamp(self, codes, low, high):
        return np.where(in_tail(codes, 8), codes, np.clip(codes, low, high))


@fault(*FLAT)
class VectorLoopNotClamped:
    def clamp(self, codes, low, high):
        return np.where(in_tail(codes, 64), np.clip(codes, low, high), codes)


@fault(*FLAT, "dequantize")
class LastFullVectorSkipped:
    """`i + 64 < n` for `<=`, and a tail of `n % 64` elements."""

    def store(self, y):
        if y.size % 64 == 0:
            y.flat[-64:] = 0
        return y


@fault(*FLAT, "dequantize", "qconv2d")
class IndexOf16Bits:
    def store(self, y):
        y.flat[2**16 :] = 0
        return y


@fault("quantize", "qlinear", "qadd")
class PackedLanesNotPermuted:
    """AVX2 packs within 128-bit halves, so four vectors of int32 come out interleaved."""

    def store(self, y):
        whole = y.size // 32 * 32
        y.flat[:whole] = y.ravel()[:whole].reshape(-1, 4, 2, 4).swapaxes(1, 2).ravel().copy()
        return y


@fault("qadd", "qmul", "qlinear", "qconv2d")
class RemainderOfThreadsLost:
    def store(self, y):
        y.flat[y.size // self.threads * self.threads :] = 0
        return y


@fault("qadd", "qmul", "qconcat", "qavg_pool2d", "qmax_pool2d", "qconv2d", "qconv_transpose2d")
@fault("qresize")
class ChannelsLastWrittenAsContiguous:
    def store(self, y):
        channels_last = getattr(self, "channels_last", False) or getattr(self, "layout", "") == "channels_last"
        return np.moveaxis(y, 1, -1).reshape(y.shape) if channels_last else y


@fault("qconv2d", "qconv_transpose2d", "qavg_pool2d", "qmax_pool2d", "qbatch_matmul")
@fault("qresize", "qmean")
class BatchPointerNotAdvanced:
    def setup(self):
        self.x = np.broadcast_to(self.x[:1], self.x.shape) if self.x.ndim > 2 else self.x


@fault("qconv2d", "qavg_pool2d", "qmax_pool2d")
@fault("qresize")
class ChannelsPastLastBlockDropped:
    def store(self, y):
        y[:, y.shape[1] // 8 * 8 or 8 :] = 0
        return y


#: The ops whose outputs can be as large as a model's activations for the cost of one pass.
ELEMENTWISE = (*FLAT, "dequantize", "qadd_scalar", "qmul_scalar", "qconcat", "lsq", "tqt")


@fault(*ELEMENTWISE)
class OnlyFirstTileWritten:
    def store(self, y):
        y.flat[2**18 :] = 0
        return y


@fault(*ELEMENTWISE)
class TileOffsetNotAdvanced:
    """Every tile reads the first."""

    def store(self, y):
        return np.resize(y.ravel()[: 2**18], y.shape)
