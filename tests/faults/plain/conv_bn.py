"""A convolution with its batch norm in float32, with the gradients that automatic differentiation computes."""

import numpy as np

from faults.plain.base import F, Plain
from faults.plain.windows import Windows


def channels(values):
    return values[:, None, None]


def images(tensor):
    """A linear layer is a convolution of images with one pixel."""
    return tensor if tensor.ndim == 4 else tensor[..., None, None]


class Folding(Plain):
    def deviation(self, variance):
        return np.sqrt(variance + F(self.eps))

    def gain(self):
        return self.gamma / self.deviation(self.running_var)

    def layer_bias(self):
        return np.zeros_like(self.gamma) if self.bias is None else self.bias

    def fold(self, w, k):
        return w * self.along(k, 0, w.ndim)

    def folded_bias(self, k):
        return self.beta + k * (self.layer_bias() - self.running_mean)


class FoldBn(Folding):
    batch_norms = 0

    def run(self):
        folded = {"w": self.fold(self.w, self.gain()), "bias": self.folded_bias(self.gain())}
        return folded | {"batch_norms": self.batch_norms, "training": int(self.training)}


class ConvBn(Folding, Windows):
    """A scheme returns `y` before the ReLU, and a function from its gradient to all the others."""

    def total(self, values):
        return self.channel_sum(values, 1)

    def conv(self, x, w):
        def backward(grad):
            patches = self.patches(x, w.shape[2:])
            rows = self.grouped(grad).transpose(1, 2, 0, 3, 4).reshape(self.groups, len(w) // self.groups, -1)
            dw = self.matmul(rows, patches.reshape(self.groups, -1, patches.shape[-1])).reshape(w.shape)
            return self.scatter(grad, w, self.pad(x).shape[2:], self.matmul), dw

        return self.convolve(x, w, self.matmul), backward

    def weight_limits(self):
        return 1 - 2 ** (self.bits - 1), 2 ** (self.bits - 1) - 1

    def fake_quantize(self, w):
        """The quantized weights, and where their gradient passes."""
        if self.w_scale is None:
            return w, True
        scale = self.along(F(self.w_scale), 0, 4)
        codes = self.round(w / scale)
        kept = self.clamp(codes, *self.weight_limits())
        return kept * scale, kept == codes

    def gain_gradient(self, dfolded):
        return self.channel_sum(dfolded * images(self.w), 0)

    def folded_conv(self, x, k):
        self.quantized, passes = self.fake_quantize(self.fold(images(self.w), k))
        products, through_conv = self.conv(x, self.quantized)

        def backward(grad):
            dx, dquantized = through_conv(grad)
            return dx, self.fold(dquantized * passes, k), self.gain_gradient(dquantized * passes)

        return products, backward

    def moments(self, z):
        mean = self.total(z) / F(z[:, 0].size)
        return mean, self.total((z - channels(mean)) ** 2) / F(z[:, 0].size)

    def blend(self, old, new):
        return F(self.momentum) * old + F(1 - self.momentum) * new

    def unbiased(self, variance, z):
        return variance * F(z[:, 0].size / max(z[:, 0].size - 1, 1))

    def track(self, z, mean, variance):
        self.running_mean = self.blend(self.running_mean, mean)
        self.running_var = self.blend(self.running_var, self.unbiased(variance, z))

    def statistics(self, z):
        mean, variance = self.moments(z)
        if self.track_running_stats:
            self.track(z, mean, variance)
        return mean, self.deviation(variance)

    def through_statistics(self, grad, unit):
        """What the batch's mean and variance take from the gradient."""
        count = F(grad[:, 0].size)
        return channels(self.total(grad) / count) + unit * channels(self.total(grad * unit) / count)

    def unfold(self, products, k):
        return products / channels(k) + channels(self.layer_bias())

    def one_pass(self, x):
        folds, running = self.w_scale is not None and self.track_running_stats, self.deviation(self.running_var)
        k = self.gain() if folds else np.ones_like(self.gamma)
        products, through_conv = self.folded_conv(x, k)
        k = np.where(np.abs(k) < 1e-30, F(1), k)
        z = self.unfold(products, k)
        mean, deviation = self.statistics(z)
        unit = (z - channels(mean)) / channels(deviation)

        def backward(grad):
            dz = (grad - self.through_statistics(grad, unit)) * channels(self.gamma / deviation)
            dx, dw, dk = through_conv(dz / channels(k))
            through_fold = (dk - self.total(dz * products) / k / k) / running if folds else 0
            return dx, dw, self.total(dz), self.total(grad * unit) + through_fold

        return unit * channels(self.gamma) + channels(self.beta), backward

    def two_passes(self, x):
        running, bias = self.deviation(self.running_var), self.layer_bias()
        products, through_conv = self.folded_conv(x, self.gain())
        plain, through_plain = self.conv(x, images(self.w))
        z = plain + channels(bias)
        mean, deviation = self.statistics(z)
        y = products * channels(running / deviation) + channels(self.gamma * (bias - mean) / deviation)

        def backward(grad):
            dx, dw, dk = through_conv(grad * channels(running / deviation))
            dshift, unit = self.total(grad) * self.gamma / deviation, (z - channels(mean)) / channels(deviation)
            dz = -(channels(dshift) + unit * channels(self.total(grad * y) / deviation)) / F(z[:, 0].size)
            more_dx, more_dw = through_plain(dz)
            dgamma = self.total(grad) * (bias - mean) / deviation + dk / running
            return dx + more_dx, dw + more_dw, dshift + self.total(dz), dgamma

        return y + channels(self.beta), backward

    def frozen(self, x):
        k, running = self.gain(), self.deviation(self.running_var)
        products, through_conv = self.folded_conv(x, k)

        def backward(grad):
            dx, dw, dk = through_conv(grad)
            dgamma = (dk + self.total(grad) * (self.layer_bias() - self.running_mean)) / running
            return dx, dw, self.total(grad) * k, dgamma

        return products + channels(self.folded_bias(k)), backward

    def scheme(self, mode):
        if mode != "train" and self.track_running_stats:
            return self.frozen
        return self.two_passes if self.two_pass and self.w_scale is not None else self.one_pass

    def rectify(self, y, grad):
        return np.maximum(y, 0), grad * (y > 0)

    def step(self, x, grad, mode):
        y, backward = self.scheme(mode)(images(x))
        y, passed = self.rectify(y, images(grad)) if self.relu else (y, images(grad))
        dx, dw, dbias, dgamma = backward(passed)
        row = {"y": y.reshape(grad.shape), "running_mean": self.running_mean, "running_var": self.running_var}
        row |= {"dx": dx.reshape(x.shape), "dw": dw.reshape(self.w.shape), "dgamma": dgamma}
        row |= {"dbeta": self.total(passed)} | ({} if self.bias is None else {"dbias": dbias})
        return row | ({} if self.w_scale is None else {"w_quantized": self.quantized.reshape(self.w.shape)})

    def run(self):
        rows = list(map(self.step, self.x, self.grad, self.mode))
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


OPS = {"conv_bn": ConvBn, "fold_bn": FoldBn}
