"""Softmax, the activation functions and layer normalization, in float64."""

import math

import numpy as np

from faults.plain.base import Plain, centred, exact, integers

erf = np.vectorize(math.erf, otypes=[float])


class Function(Plain):
    def type_limits(self):
        return int(np.iinfo(self.y_dtype).min), int(np.iinfo(self.y_dtype).max)

    def steps(self):
        return centred(self.x, self.x_zero_point)

    def run(self):
        return {"y": integers(self.encode(self.real() / exact(self.y_scale), self.y_zero_point))}


class Softmax(Function):
    def largest(self, rows):
        return rows.max(-1, keepdims=True)

    def exponents(self, rows):
        return (rows - self.largest(rows)) * (exact(self.x_scale) * self.beta)

    def powers(self, exponents):
        return np.exp(exponents)

    def total(self, powers):
        return self.sum(powers)[..., None]

    def shares(self, powers, total):
        return powers / total

    def log_shares(self, exponents, total):
        return exponents - np.log(total)

    def real(self):
        exponents = self.exponents(np.moveaxis(self.steps(), self.axis, -1))
        powers = self.powers(exponents)
        total = self.total(powers)
        return np.moveaxis(self.log_shares(exponents, total) if self.log else self.shares(powers, total), -1, self.axis)


class Activation(Function):
    def sigmoid(self, x):
        return 1 / (1 + np.exp(-x))

    def tanh(self, x):
        return np.tanh(x)

    def relu6(self, x):
        return np.clip(x, 0, 6)

    def hard_swish(self, x):
        return x * self.relu6(x + 3) / 6

    def hard_sigmoid(self, x):
        return self.relu6((x if self.alpha is None else 6 * self.alpha * x) + 6 * self.beta) / 6

    def normal(self, x):
        """The share of the normal distribution below x."""
        if self.approximate == "tanh":
            return (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
        return (1 + erf(x / math.sqrt(2))) / 2

    def gelu(self, x):
        return x * np.minimum(self.normal(x), 1 - 1e-14)  # it never reaches x, which decides a tie

    def leaky_relu(self, x):
        return np.where(x < 0, x * self.alpha, x)

    def slopes(self):
        scales = exact(self.slope_scale)
        return centred(self.slope, self.slope_zero_point) * scales.reshape(self.slope.shape if scales.size > 1 else ())

    def prelu(self, x):
        return np.where(x < 0, x * self.slopes(), x)

    def elu(self, x):
        return np.where(x < 0, self.alpha * np.expm1(x), x)

    def exp(self, x):
        return np.exp(np.minimum(x, 200))

    def rsqrt(self, x):
        return 1 / np.sqrt(np.maximum(x, 1e-100))

    def real(self):
        return getattr(self, self.function)(self.steps() * exact(self.x_scale))


class LayerNorm(Function):
    def mean(self, rows):
        return self.sum(rows)[:, None] / rows.shape[1]

    def variance(self, rows, mean):
        return self.sum((rows - mean) ** 2)[:, None] / rows.shape[1]

    def deviation(self, variance):
        return np.sqrt(variance + exact(self.eps))

    def affine(self, normal, gamma, beta):
        return normal * gamma + beta

    def real(self):
        rows, scale = self.steps().reshape(-1, math.prod(self.x.shape[self.axis :])), exact(self.x_scale)
        mean = self.mean(rows)
        normal = (rows - mean) * scale / self.deviation(self.variance(rows, mean) * scale**2)
        gamma, beta = 1 if self.gamma is None else self.gamma, 0 if self.beta is None else self.beta
        return self.affine(normal.reshape(self.x.shape), gamma, beta)


OPS = {"qsoftmax": Softmax, "qactivation": Activation, "qlayer_norm": LayerNorm}
