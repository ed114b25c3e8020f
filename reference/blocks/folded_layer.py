"""A convolution and its batch norm as quantization-aware training runs them: one pass, forward and backward."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from qconform.reference.blocks.batch_norm import Normalized, Statistics, channel_sum, count
from qconform.reference.blocks.convolution_gradients import Convolution
from qconform.reference.blocks.weight_quantizer import Quantized
from qconform.reference.conventions.training.folding import (
    training_factor,
    two_pass_fold,
    unfolding_in_evaluation,
    unfolding_in_training,
)
from qconform.reference.conventions.training.normalization import DROP_THE_BATCH, frozen_gradient
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.bounded import Bounded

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
    #: The running statistics after this pass.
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
        factor = None
        if running is not None:
            factor = rules[training_factor](per_filter(gamma * running.inverse_deviation(self.eps)))
        if factor is not None:
            quantized = quantize(self.w * factor)
            unfolded = self._unfolded(quantized.weights, factor)
            used = self.w.rounded(4) if quantized.expected is None else unfolded
            in_mode = unfolding_in_evaluation if mode == "eval" else unfolding_in_training
            unfolding = Bounded.exact(rules[in_mode](gamma.value))
        else:
            quantized = quantize(self.w)
            used = quantized.weights

        products = convolution.forward(used) * unfolding
        z, updated = self._with_bias(products), running
        if running is None or mode == "train":
            batch = Statistics.of(z, rules)
            normalized = Normalized.by(batch, z, self.eps, of_the_batch=True)
            updated = running and running.updated(batch, count(z), self.momentum, rules)
        else:
            normalized = Normalized.by(running, z, self.eps, of_the_batch=False)

        def backward(grad: Bounded) -> Gradients:
            dz_over_gamma = normalized.backward(grad)
            dproducts_over_gamma = dz_over_gamma * unfolding
            dused_over_gamma = convolution.weight_gradient(dproducts_over_gamma, used)
            dgamma, dbeta = channel_sum(grad * normalized.output), channel_sum(grad)
            if mode == "frozen":
                dgamma, dbeta = map(rules[frozen_gradient], (dgamma, dbeta))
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

        done = Pass(self._affine(normalized.output), quantized, updated, backward)
        is_single = mode == "train" and count(z) == 1
        return rules[single_value_pass](done, z, running, convolution, used) if is_single else done

    def two_pass(self, convolution: Convolution, running: Statistics, quantize: Quantizer) -> Pass:
        """A training pass that takes the batch statistics from a float convolution.

        The second convolution has the quantized folded weights, and is corrected by running / batch deviation.
        """
        gamma, z = self.gamma, self._with_bias(convolution.forward(self.w))
        batch = Statistics.of(z, self.rules)
        updated = running.updated(batch, count(z), self.momentum, self.rules)
        by_previous, by_updated, by_batch = (item.inverse_deviation(self.eps) for item in (running, updated, batch))
        by_folded, correction, to_batch = self.rules[two_pass_fold](by_previous, by_updated, by_batch)
        quantized = quantize(self.w * per_filter(gamma * by_folded))
        products = convolution.forward(quantized.weights)
        offset = batch.centre(self.bias)
        shift = self._affine(offset * by_batch)
        y = (products * correction + shift).rounded(self.w.value[0].size, shift.magnitude)

        def backward(grad: Bounded) -> Gradients:
            dproducts, dbeta = grad * correction, channel_sum(grad)
            dfolded = convolution.weight_gradient(dproducts, self.w) * quantized.passes
            dfactor = _filter_sum(dfolded * self.w)
            through_weights = to_batch(dfactor * gamma, channel_sum(grad * products))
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
        doubtful = Bounded(quotient.value, np.abs(quotient.value - self.w.value), quotient.precision)
        return self.w.where(
            size <= 4 * factor.precision.smallest_normal, doubtful.where(size <= 2 * factor.error, quotient)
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


@Step
def single_value_pass(done: Pass, z: Bounded, running: Statistics | None, convolution: Convolution, w: Bounded) -> Pass:
    """A training pass whose convolution with `w` gave `z`, which has one value a channel."""
    return done


@single_value_pass.convention("one-value-passed-through", fault=True, advice=DROP_THE_BATCH)
def _passed_through(done: Pass, z: Bounded, running: Statistics | None, convolution: Convolution, w: Bounded) -> Pass:
    """With one value a channel the batch norm is skipped: the input comes out, not beta, and no statistic moves."""

    def backward(grad: Bounded) -> Gradients:
        dw, dbias = convolution.weight_gradient(grad, w) * done.quantized.passes, channel_sum(grad)
        nothing = dbias.moved(np.zeros_like)
        return Gradients(convolution.input_gradient(grad, w), dw, dbias, nothing, nothing)

    return Pass(z, done.quantized, running, backward)
