"""The integer kernels with weights."""

from fractions import Fraction

import numpy as np

from faults.plain.base import Plain, centred, exact, integers
from faults.plain.windows import Windows, pair


class Weighted(Plain):
    float_bias = None
    #: The axis of the output channels in `w`, and in `y`.
    w_axis, y_axis = 0, 1

    def activations(self):
        return centred(self.x, self.x_zero_point)

    def weights(self):
        return centred(self.w, self.along(self.w_zero_point, self.w_axis, self.w.ndim))

    def add_bias(self, sums, bias):
        return sums + bias

    def rescale(self, sums, x_scale, w_scale, y_scale, float_bias):
        return self.divide([(sums, x_scale * w_scale), (1, float_bias)], y_scale)

    def run(self):
        sums = self.accumulate(self.activations(), self.weights())
        bias, float_bias, w_scale = (
            self.along(0 if values is None else values, self.y_axis, sums.ndim)
            for values in (self.bias, self.float_bias, self.w_scale)
        )
        scales = exact(self.x_scale), exact(w_scale), exact(self.y_scale)
        steps = self.rescale(self.add_bias(sums, bias), *scales, float_bias)
        return {"y": integers(self.encode(steps, self.y_zero_point))}


class Linear(Weighted):
    def accumulate(self, x, w):
        return self.integer_matmul(x, w.T)


class BatchMatmul(Weighted):
    w_axis = y_axis = -1

    def __init__(self, *, a, b, a_scale, a_zero_point, b_scale, b_zero_point, b_dtype, **rest):
        super().__init__(x=a, x_scale=a_scale, x_zero_point=a_zero_point, **rest)
        self.w, self.w_scale, self.w_zero_point, self.w_dtype = b, b_scale, b_zero_point, b_dtype

    def accumulate(self, x, w):
        return self.integer_matmul(x, w)


class Conv(Weighted, Windows):
    def accumulate(self, x, w):
        return self.convolve(x, w, self.integer_matmul)


class TransposedConv(Weighted, Windows):
    def weights(self):
        """An output channel is a column of `w` within a group of its rows."""
        zero_points = np.resize(self.w_zero_point, (self.groups, self.w.shape[1]))
        return centred(self.w, zero_points.repeat(len(self.w) // self.groups, 0)[:, :, None, None])

    def accumulate(self, x, w):
        size = np.subtract(x.shape[2:], 1) * pair(self.stride) + self.reach(w.shape[2:]) + pair(self.output_padding)
        return self.scatter(x, w, size, self.integer_matmul)


class Gemm(Linear):
    def add_bias(self, sums, bias):
        """Both factors are applied here, in fractions."""
        return _fractions(exact(self.alpha)) * sums.astype(object) + _fractions(exact(self.beta)) * _fractions(bias)

    def rescale(self, sums, x_scale, w_scale, y_scale, float_bias):
        real = sums * _fractions(x_scale * w_scale) + _fractions(exact(self.beta) * float_bias)
        return np.frompyfunc(_beside_its_tie, 1, 1)(real / _fractions(y_scale)).astype(float)


def _fractions(values):
    return np.frompyfunc(Fraction, 1, 1)(np.asarray(values, float))


def _beside_its_tie(steps):
    """A float on the same side of the nearest tie as this fraction."""
    tie = steps // 1 + Fraction(1, 2)
    return tie + (steps > tie) / 4 - (steps < tie) / 4


class Sums:
    def run(self):
        return {"y": self.accumulate(self.activations(), self.weights())}


class MatmulSums(Sums, BatchMatmul):
    def __init__(self, **arguments):
        super().__init__(a_scale=1, b_scale=1, **arguments)


class ConvSums(Sums, Conv):
    pass


OPS = {
    "qlinear": Linear,
    "qconv2d": Conv,
    "qconv_transpose2d": TransposedConv,
    "qbatch_matmul": BatchMatmul,
    "qgemm": Gemm,
    "integer_matmul": MatmulSums,
    "integer_conv2d": ConvSums,
}
