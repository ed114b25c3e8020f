"""Faults in the integer kernels with weights."""

import numpy as np

from faults.catalogue.codes import WEIGHTED
from faults.catalogue.registry import fault
from faults.plain.base import F
from faults.plain.windows import pair

CONVS = ("qconv2d", "qconv_transpose2d")
LAYERS = ("qlinear", *CONVS)
SUMS = ("integer_matmul", "integer_conv2d")
POOLS = ("qavg_pool2d", "qmax_pool2d")


def wrap(values, bits):
    return (values + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


@fault(*WEIGHTED, *SUMS, "dynamic_linear")
class AccumulatorOf16Bits:
    def integer_matmul(self, a, b):
        return wrap(super().integer_matmul(a, b), 16)


@fault(*WEIGHTED, *SUMS, "dynamic_linear")
class AccumulatorOf24Bits:
    def integer_matmul(self, a, b):
        return wrap(super().integer_matmul(a, b), 24)


@fault(*WEIGHTED, named="int32-read-through-float32")
class AccumulatorInFloat32:
    def add_bias(self, sums, bias):
        return F(sums) + F(bias)


@fault(*WEIGHTED, *SUMS, "dynamic_linear")
class OddLastProductDropped:
    def integer_matmul(self, a, b):
        even = a.shape[-1] // 2 * 2 or 1
        return super().integer_matmul(a[..., :even], b[..., :even, :])


@fault(*WEIGHTED, *SUMS, "dynamic_linear")
class OnlyLastTileOfSumKept:
    """Each tile of 256 products overwrites the accumulator."""

    def integer_matmul(self, a, b):
        start = (a.shape[-1] - 1) // 256 * 256
        return super().integer_matmul(a[..., start:], b[..., start:, :])


@fault(*WEIGHTED, *SUMS)
class CentredInputKeptIn8Bits:
    def activations(self):
        return wrap(super().activations(), 8)


@fault(*WEIGHTED, "dynamic_linear")
class WeightMinus128Negated:
    """The sign trick around `pmaddubsw` negates a weight in int8, where the input is negative."""

    def integer_matmul(self, a, b):
        return super().integer_matmul(a, b) + 256 * super().integer_matmul(np.minimum(a, 0), b == -128)


@fault(*WEIGHTED, *SUMS, "dynamic_linear")
class WeightZeroPointIgnored:
    def setup(self):
        self.w_zero_point = 0


@fault(*LAYERS, "integer_matmul", "dynamic_linear")
class FirstWeightZeroPointForAllChannels:
    def setup(self):
        self.w_zero_point = np.ravel(self.w_zero_point)[0]


@fault(*LAYERS, "dynamic_linear", "dynamic_lstm", "conv_bn")
class FirstWeightScaleForAllChannels:
    def setup(self):
        self.w_scale = self.w_scale and np.ravel(self.w_scale)[0]


@fault(*LAYERS)
class ScalesRestartInEachTile:
    def setup(self):
        self.w_scale = np.resize(np.ravel(self.w_scale)[:16], np.size(self.w_scale))


@fault("qlinear", "qbatch_matmul")
class ProductOfZeroPointsMissing:
    def integer_matmul(self, a, b):
        return super().integer_matmul(a, b) - a.shape[-1] * self.x_zero_point * np.asarray(self.w_zero_point)


@fault(*WEIGHTED)
class BiasIgnored:
    def add_bias(self, sums, bias):
        return sums


@fault(*WEIGHTED)
class BiasOf16Bits:
    def add_bias(self, sums, bias):
        return sums + np.clip(bias, -(2**15), 2**15 - 1)


@fault(*LAYERS)
class BiasRescaledApart:
    def rescale(self, sums, x_scale, w_scale, y_scale, float_bias):
        return super().rescale(sums, x_scale, w_scale, y_scale, np.rint(float_bias / y_scale) * y_scale)


@fault(*LAYERS)
class FloatBiasTruncatedToSteps:
    def rescale(self, sums, x_scale, w_scale, y_scale, float_bias):
        return super().rescale(sums + np.trunc(float_bias / (x_scale * w_scale)), x_scale, w_scale, y_scale, 0)


@fault(*WEIGHTED)
class MultiplierOf16Bits:
    def rescale(self, sums, x_scale, w_scale, y_scale, float_bias):
        mantissa, exponent = np.frexp(x_scale * w_scale / y_scale)
        return sums * np.ldexp(np.rint(mantissa * 2**15), exponent - 15) + float_bias / y_scale


@fault(*WEIGHTED)
class LeftShiftDropped:
    """The multiplier is taken to be below 1."""

    def rescale(self, sums, x_scale, w_scale, y_scale, float_bias):
        exponent = np.frexp(x_scale * w_scale / y_scale)[1]
        return super().rescale(sums, x_scale, np.ldexp(w_scale, -np.maximum(exponent, 0)), y_scale, float_bias)


@fault("qlinear", "qconv2d")
class RightShiftWrapsAt32:
    def rescale(self, sums, x_scale, w_scale, y_scale, float_bias):
        shift = np.maximum(-np.frexp(x_scale * w_scale / y_scale)[1], 0)
        return super().rescale(sums, x_scale, np.ldexp(w_scale, shift // 32 * 32), y_scale, float_bias)


@fault("qlinear", "qbatch_matmul", "dynamic_linear")
class WeightsReadTransposed:
    def setup(self):
        self.w = self.w.swapaxes(-1, -2).reshape(self.w.shape)


@fault("qbatch_matmul", "integer_matmul")
class FirstRightMatrixForAll:
    def setup(self):
        self.w = np.broadcast_to(self.w[(0,) * (self.w.ndim - 2)], self.w.shape)


@fault("qconv2d", "integer_conv2d")
class PaddedWithCodeZero:
    def pad(self, x, value=0):
        return super().pad(x, -self.x_zero_point)


@fault("qconv2d", "conv_bn")
class PaddedWithEdge:
    def pad(self, x, value=0):
        top, left, bottom, right = self.sides()
        return np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], "edge")


@fault(*CONVS, *POOLS)
class PaddingBeforeAndAfterSwapped:
    def sides(self):
        return np.roll(super().sides(), 2).tolist()


@fault(*CONVS, *POOLS)
class PaddingOfHeightAndWidthSwapped:
    def setup(self):
        self.padding = np.resize(self.padding, 4)[[1, 0, 3, 2]]


@fault(*CONVS, *POOLS)
class StrideOfHeightForBothAxes:
    def setup(self):
        self.stride = pair(self.stride)[0]


@fault(*CONVS, "qmax_pool2d")
class DilationIgnored:
    def setup(self):
        self.dilation = 1


@fault(*CONVS, "qmax_pool2d")
class DilationOfHeightForBothAxes:
    def setup(self):
        self.dilation = pair(self.dilation)[0]


@fault(*CONVS)
class KernelFlipped:
    def setup(self):
        self.w = self.w[:, :, ::-1, ::-1]


@fault(*CONVS)
class WeightsReadChannelsLast:
    def setup(self):
        self.w = np.moveaxis(self.w, 1, -1).reshape(self.w.shape)


@fault(*CONVS)
class GroupsInterleaved:
    def grouped(self, x):
        return x.reshape(len(x), -1, self.groups, *x.shape[2:]).swapaxes(1, 2)


@fault(*CONVS)
class BiasRestartsInEachGroup:
    def add_bias(self, sums, bias):
        return sums + np.resize(bias.ravel()[: sums.shape[1] // self.groups], bias.shape)


@fault("qconv2d")
class DepthMultiplierInterleaved:
    """Output `o` of a depthwise layer reads input `o % channels`, not `o // multiplier`."""

    def setup(self):
        if self.w.shape[1] == 1:
            self.x, self.groups = np.tile(self.x, (1, len(self.w) // self.groups, 1, 1)), len(self.w)


@fault("qconv2d")
class PointwisePathIgnoresStride:
    def windows(self, padded, kernel):
        windows = super().windows(padded, kernel)
        return padded[:, :, : windows.shape[2], : windows.shape[3], None, None] if kernel == (1, 1) else windows


@fault("qconv_transpose2d", "conv_bn")
class OverlapsOverwritten:
    def deposit(self, place, values):
        place[...] = values


@fault("qconv_transpose2d", partly="output-padding-needs-height")
class OutputPaddingIgnored:
    def setup(self):
        self.output_padding = 0


@fault("qconv_transpose2d")
class OutputPaddingLeftEmpty:
    """It is appended afterwards, and gets neither sums nor bias."""

    def store(self, y):
        rows, columns = np.subtract(y.shape[2:], pair(self.output_padding))
        y[:, :, rows:] = y[:, :, :, columns:] = self.y_zero_point
        return y


@fault("qconv_transpose2d")
class BiasAddedWithEachTap:
    def add_bias(self, sums, bias):
        return sums + bias * self.accumulate(np.ones(self.x.shape), np.ones(self.w.shape)) * self.groups // len(self.w)
