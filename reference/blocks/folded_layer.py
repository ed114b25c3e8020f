"""A convolution and its batch norm as quantization-aware training runs them: one step, forward and backward."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from qconform.reference.blocks.batch_norm import Normalized, Statistics, channel_sum, count
from qconform.reference.blocks.convolution_gradients import Convolution
from qconform.reference.blocks.weight_quantizer import Quantized
from qconform.reference.conventions.folding import (
    folded_variance,
    folds_in_training,
    unfolding_in_evaluation,
    unfolding_in_training,
)
from qconform.reference.conventions.normalization import learns_while_frozen, normalizes_one_value
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.bounded import Bounded
from qconform.reference.numerics.floats import SMALLEST_NORMAL

Mode = Literal["train", "frozen", "eval"]
Quantizer = Callable[[Bounded], Quantized]


class Gradients(NamedTuple):
    dx: Bounded
    dw: Bounded
    dbias: Bounded
    dgamma: Bounded
    dbeta: Bounded


class Pass(NamedTuple):
    y: Bounded
    quantized: Quantized
    #: The running statistics after this step.
    running: Statistics | None
    backward: Callable[[Bounded], Gradients]


def per_filter(channels: Bounded) -> Bounded:
    """Reshape [channels, 1, 1] to broadcast against OIHW weights."""
    return channels.moved(lambda values: values[..., None])


def _filter_sum(weights: Bounded) -> Bounded:
    return weights.sum((1, 2, 3)).moved(lambda values: values[:, None, None])


@dataclass(frozen=True)
class FoldedLayer:
    """`w` is OIHW. `bias`, `gamma` and `beta` are [channels, 1, 1]."""

    w: Bounded
    bias: Bounded
    gamma: Bounded
    beta: Bounded
    eps: float
    momentum: float
    rules: Rules

    def one_pass(self, convolution: Convolution, running: Statistics | None, mode: Mode, quantize: Quantizer) -> Pass:
        """Quantize w * k, divide k out again, convolve and normalize; k = gamma / running deviation.

        On running statistics this equals the fully folded layer. Where k is 0 the weights pass unquantized.
        """
        rules, gamma = self.rules, self.gamma
        unfolding = Bounded.exact(np.ones_like(gamma.value))
        if running is not None and rules[folds_in_training]():
            factor = per_filter(gamma * running.inverse_deviation(self.eps))
            quantized = quantize(self.w * factor)
            unfolded = self._unfolded(quantized.weights, factor)
            used = self.w.rounded(4) if quantized.expected is None else unfolded
            step = unfolding_in_evaluation if mode == "eval" else unfolding_in_training
            unfolding = Bounded.exact(rules[step](gamma.value))
        else:
            factor, quantized = None, quantize(self.w)
            used = quantized.weights

        products = convolution.forward(used) * unfolding
        z = self._with_bias(products)
        if mode == "train" and count(z) == 1 and not rules[normalizes_one_value]():
            return Pass(z, quantized, running, partial(self._backward_without_norm, convolution, used, quantized))
        if running is None or mode == "train":
            batch = Statistics.of(z, rules)
            normalized = Normalized.by(batch, z, self.eps, of_the_batch=True)
            running = running and running.updated(batch, count(z), self.momentum, rules)
        else:
            normalized = Normalized.by(running, z, self.eps, of_the_batch=False)

        def backward(grad: Bounded) -> Gradients:
            dz_over_gamma = normalized.backward(grad)
            dproducts_over_gamma = dz_over_gamma * unfolding
            dused_over_gamma = convolution.weight_gradient(dproducts_over_gamma, used)
            dgamma, dbeta = channel_sum(grad * normalized.output), channel_sum(grad)
            if mode == "frozen" and not rules[learns_while_frozen]():
                dgamma = dbeta = Bounded.exact(np.zeros_like(gamma.value))
            if factor is not None:
                # Gamma also acts through k, twice. The two paths cancel but for what quantizing changed.
                changed = _filter_sum(dused_over_gamma * (quantized.passes * self.w - used))
                dgamma = dgamma + self._with_cancellation(changed, convolution, dz_over_gamma, used)
            return Gradients(
                convolution.input_gradient(dproducts_over_gamma * gamma, used),
                dused_over_gamma * per_filter(gamma) * quantized.passes,
                channel_sum(dz_over_gamma * gamma),
                dgamma,
                dbeta,
            )

        return Pass(self._affine(normalized.output), quantized, running, backward)

    def two_pass(self, convolution: Convolution, running: Statistics, quantize: Quantizer) -> Pass:
        """A training step that takes the batch statistics from a float convolution.

        The second convolution has the quantized folded weights, and is corrected by running / batch deviation.
        """
        gamma, source = self.gamma, self.rules[folded_variance]()
        z = self._with_bias(convolution.forward(self.w))
        batch = Statistics.of(z, self.rules)
        updated = running.updated(batch, count(z), self.momentum, self.rules)
        by_batch = batch.inverse_deviation(self.eps)
        by_folded = {"previous": running, "updated": updated, "batch": batch}[source].inverse_deviation(self.eps)
        quantized = quantize(self.w * per_filter(gamma * by_folded))
        products = convolution.forward(quantized.weights)
        correction = Bounded.exact(np.ones_like(gamma.value)) if source == "batch" else by_batch / by_folded
        offset = batch.centre(self.bias)
        shift = self._affine(offset * by_batch)
        y = (products * correction + shift).rounded(self.w.value[0].size, shift.magnitude)

        def backward(grad: Bounded) -> Gradients:
            dproducts, dbeta = grad * correction, channel_sum(grad)
            dfolded = convolution.weight_gradient(dproducts, self.w) * quantized.passes
            dfactor = _filter_sum(dfolded * self.w)
            through_weights = dfactor * gamma if source == "batch" else channel_sum(grad * products) / by_folded
            dvariance = ((through_weights + dbeta * gamma * offset) * by_batch * by_batch * by_batch).scaled(-0.5)
            doffset = dbeta * gamma * by_batch
            dz = ((dvariance * batch.centre(z)).scaled(2) - doffset).scaled(1 / count(z))
            return Gradients(
                convolution.input_gradient(dproducts, quantized.weights) + convolution.input_gradient(dz, self.w),
                dfolded * per_filter(gamma * by_folded) + convolution.weight_gradient(dz, self.w),
                channel_sum(dz) + doffset,
                dfactor * by_folded + dbeta * offset * by_batch,
                dbeta,
            )

        return Pass(y, quantized, updated, backward)

    def _unfolded(self, folded: Bounded, factor: Bounded) -> Bounded:
        """Divide the factor out. One that is 0, or may be flushed, leaves the raw weights; one within its error of 0
        leaves anything from those to the quotient."""
        quotient, size = folded / factor, np.abs(factor.value)
        doubtful = Bounded(quotient.value, np.abs(quotient.value - self.w.value))
        return self.w.where(size <= 4 * SMALLEST_NORMAL, doubtful.where(size <= 2 * factor.error, quotient))

    def _backward_without_norm(
        self, convolution: Convolution, used: Bounded, quantized: Quantized, grad: Bounded
    ) -> Gradients:
        dw, nothing = convolution.weight_gradient(grad, used), Bounded.exact(np.zeros_like(self.gamma.value))
        return Gradients(
            convolution.input_gradient(grad, used), dw * quantized.passes, channel_sum(grad), nothing, nothing
        )

    def _with_bias(self, products: Bounded) -> Bounded:
        """A kernel may start its sum from the bias, and so round it with every product."""
        return (products + self.bias).rounded(self.w.value[0].size, self.bias.magnitude)

    def _affine(self, normalized: Bounded) -> Bounded:
        """gamma * normalized + beta. Folded, beta is part of the bias, and may be rounded with every product."""
        return (normalized * self.gamma + self.beta).rounded(self.w.value[0].size, self.beta.magnitude)

    def _with_cancellation(self, changed: Bounded, convolution: Convolution, dz: Bounded, used: Bounded) -> Bounded:
        """Allow for summing the two paths apart: each is rounded at its full size."""
        sizes = convolution.weight_gradient_sizes(dz, used) * (self.w.magnitude + used.magnitude)
        return changed.rounded(count(dz) + used.value[0].size + 8, sizes.sum((1, 2, 3))[:, None, None])
