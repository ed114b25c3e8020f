"""Training a model by gradient descent with momentum, in float64, with fake quantizers where they are given."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from qconform.reference.blocks.convolution_gradients import input_gradient, weight_gradient
from qconform.reference.core.arrays import Array, f64
from qconform.reference.models.description import EPS, INPUT, MOMENTUM
from qconform.reference.models.layers import pool_windows, slope_of
from qconform.reference.tensors.kernels.convolution import convolve
from qconform.reference.tensors.nodes import Node

Loss = Literal["cross_entropy", "mse"]
#: From the gradient of an output to that of the input.
Backward = Callable[[Array], Array]
#: Given a quantizer's name and a tensor, and whether this is training.
Quantize = Callable[[str, Array, bool], tuple[Array, Backward]]

_CHANNEL = (0, 2, 3)


def unquantized(name: str, values: Array, training: bool) -> tuple[Array, Backward]:
    return values, lambda grad: grad


def loss_and_gradient(loss: Loss, y: Array, labels: Array) -> tuple[float, Array]:
    if loss == "mse":
        return float(np.mean((y - labels) ** 2)), 2 * (y - labels) / y.size
    logarithms = y - y.max(1, keepdims=True)
    logarithms -= np.log(np.exp(logarithms).sum(1, keepdims=True))
    chosen = np.arange(y.shape[1]) == labels[:, None]
    return float(-logarithms[chosen].mean()), (np.exp(logarithms) - chosen) / len(y)


class Descent:
    """A velocity is momentum * velocity + gradient, and an update subtracts the rate times it."""

    def __init__(self, model: list[Node], quantize: Quantize, folded: bool, rate: float, momentum: float) -> None:
        self._model, self._quantize, self._folded, self._rate, self._momentum = model, quantize, folded, rate, momentum
        self.tensors = {f"{node.name}.{name}": f64(values) for node in model for name, values in node.tensors.items()}
        self.gradients: dict[str, Array] = {}
        self._velocities: dict[str, Array] = {}

    def update(self, x: Array, labels: Array, loss: Loss) -> float:
        """Train on one batch, and return its loss before the update."""
        self.gradients.clear()
        y, tape = self.forward(x, training=True)
        value, grad = loss_and_gradient(loss, y, labels)
        waiting: dict[str, Array] = {}
        for name, skip, backward in reversed(tape):
            grad = backward(grad + waiting.pop(name) if name in waiting else grad)
            if skip:
                waiting[skip] = waiting.get(skip, 0) + grad
        for name, gradient in self.gradients.items():
            self._velocities[name] = self._momentum * self._velocities.get(name, 0) + gradient
            self.tensors[name] = self.tensors[name] - self._rate * self._velocities[name]
        return value

    def forward(self, x: Array, training: bool) -> tuple[Array, list[tuple[str, str, Backward]]]:
        """The output, and for each layer its name, that of a second input, and its backward pass."""
        x, backward = self._quantize(f"{INPUT}.y", f64(x), training)
        values, tape = {INPUT: x}, [(INPUT, "", backward)]
        for node in self._model:
            x, inner = self._weighted(node, x, training) if node.weighted else self._unweighted(node, x, values)
            gate = x > 0 if node.relu else np.True_
            x, outer = self._quantize(f"{node.name}.y", x * gate if node.relu else x, training)
            values[node.name] = x
            tape.append((node.name, node.skip, _chained(inner, gate, outer)))
        return x, tape

    def _unweighted(self, node: Node, x: Array, earlier: dict[str, Array]) -> tuple[Array, Backward]:
        if node.type == "add":
            return x + earlier[node.skip], lambda grad: grad
        if node.type == "flatten":
            return x.reshape(len(x), -1), lambda grad: grad.reshape(x.shape)
        if node.type == "max_pool":
            return _max_pool(x, node.kernel)
        if node.type == "sigmoid":
            y = 1 / (1 + np.exp(-x))
            return y, lambda grad: grad * y * (1 - y)
        name = f"{node.name}.slope"
        slopes = np.where(x > 0, 1, self.tensors.get(name, slope_of(node)))

        def backward(grad: Array) -> Array:
            if name in self.tensors:
                self.gradients[name] = f64((grad * np.minimum(x, 0)).sum())
            return f64(grad * slopes)

        return x * slopes, backward

    def _weighted(self, node: Node, x: Array, training: bool) -> tuple[Array, Backward]:
        tensors, prefix, geometry = self.tensors, f"{node.name}.", node.geometry
        x, x_backward = self._quantize(prefix + "x", x, training)
        images, w, factor = node.as_images(x), node.as_filters(tensors[prefix + "w"]), np.ones((1, 1, 1, 1))
        if node.batch_norm and self._folded:
            factor = (tensors[prefix + "gamma"] / np.sqrt(tensors[prefix + "running_var"] + EPS)).reshape(-1, 1, 1, 1)
        quantized, w_backward = self._quantize(prefix + "w", w * factor, training)
        used = quantized / factor
        z = convolve(images, used, geometry) + tensors.get(prefix + "bias", np.zeros(1))[:, None, None]
        y, norm_backward = self._normalized(prefix, z, training) if node.batch_norm else unquantized("", z, training)

        def backward(grad: Array) -> Array:
            dz = norm_backward(grad.reshape(z.shape))
            dused = weight_gradient(images, dz, w.shape, geometry)
            dw = w_backward(dused / factor) * factor
            self.gradients[prefix + "w"] = dw.reshape(node.tensors["w"].shape)
            if node.bias:
                self.gradients[prefix + "bias"] = dz.sum(_CHANNEL)
            if node.batch_norm and self._folded:
                self.gradients[prefix + "gamma"] += (dw * w - dused * used).sum((1, 2, 3)) / tensors[prefix + "gamma"]
            return x_backward(input_gradient(dz, used, images.shape, geometry).reshape(x.shape))

        return node.from_images(y), backward

    def _normalized(self, prefix: str, z: Array, training: bool) -> tuple[Array, Backward]:
        tensors, count = self.tensors, z[:, 0].size
        mean, variance = tensors[prefix + "running_mean"], tensors[prefix + "running_var"]
        if training:
            old_mean, old_variance, mean, variance = mean, variance, z.mean(_CHANNEL), z.var(_CHANNEL)
            tensors[prefix + "running_mean"] = MOMENTUM * old_mean + (1 - MOMENTUM) * mean
            gained = (1 - MOMENTUM) * variance * count / max(count - 1, 1)
            tensors[prefix + "running_var"] = MOMENTUM * old_variance + gained
        inverse, gamma = (variance[:, None, None] + EPS) ** -0.5, tensors[prefix + "gamma"][:, None, None]
        normalized = (z - mean[:, None, None]) * inverse

        def backward(grad: Array) -> Array:
            dbeta, dgamma = grad.sum(_CHANNEL), (grad * normalized).sum(_CHANNEL)
            self.gradients[prefix + "beta"], self.gradients[prefix + "gamma"] = dbeta, dgamma.copy()
            return f64((grad - (dbeta[:, None, None] + normalized * dgamma[:, None, None]) / count) * gamma * inverse)

        return normalized * gamma + tensors[prefix + "beta"][:, None, None], backward


def _chained(inner: Backward, gate: Array | np.bool_, outer: Backward) -> Backward:
    return lambda grad: inner(outer(grad) * gate)


def _max_pool(x: Array, size: int) -> tuple[Array, Backward]:
    """Of equal values in a window, the first gets the gradient."""
    windows = pool_windows(x, size)
    first = windows.argmax(-1)

    def backward(grad: Array) -> Array:
        dx = np.zeros_like(x)
        for index in range(size * size):
            row, column = divmod(index, size)
            dx[:, :, row::size, column::size][:, :, : first.shape[2], : first.shape[3]] = grad * (first == index)
        return dx

    return np.take_along_axis(windows, first[..., None], -1)[..., 0], backward
