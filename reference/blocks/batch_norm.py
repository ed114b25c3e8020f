"""Batch normalization of NCHW tensors, forward and backward, with error bounds.

What belongs to a channel has the shape [channels, 1, 1].
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from qconform.reference.conventions.training.normalization import kept_variance, momentum_in_use, variance_rounding
from qconform.reference.core.expected import Interval
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.bounded import Bounded

_OVER_A_CHANNEL = (0, 2, 3)


def count(z: Bounded) -> int:
    """The number of values in each channel."""
    return int(z.value[:, 0].size)


def channel_sum(z: Bounded) -> Bounded:
    return z.sum(_OVER_A_CHANNEL).moved(lambda values: values[:, None, None])


def channel_mean(z: Bounded) -> Bounded:
    return channel_sum(z).scaled(1 / count(z))


@dataclass(frozen=True)
class Statistics:
    mean: Bounded
    variance: Bounded

    @classmethod
    def of(cls, z: Bounded, rules: Rules) -> Statistics:
        """The mean and the biased variance. An error of the mean enters the variance only as its square."""
        mean = channel_mean(z)
        distance = np.abs(z.value - mean.value)
        variance, inherited = (
            terms.mean(_OVER_A_CHANNEL)[:, None, None] for terms in (distance**2, (2 * distance + z.error) * z.error)
        )
        error = inherited + mean.error**2
        summed = rules[variance_rounding](variance + error, variance + error + mean.magnitude**2)
        return cls(mean, Bounded(variance, error, z.precision).rounded(count(z) + 4, summed))

    def inverse_deviation(self, eps: float) -> Bounded:
        """1 / sqrt(variance + eps). Six roundings cover eps, the sum, and a root that is good to 2 ulp."""
        variance = self.variance
        ends = variance.value, variance.magnitude, np.maximum(variance.value - variance.error, 0)
        inverse = Interval(*((end + eps) ** -0.5 for end in ends))
        return Bounded(inverse.centre, inverse.radius, variance.precision).rounded(6)

    def centre(self, z: Bounded) -> Bounded:
        """z - mean. Kernels often scale the two first, so each may be rounded at its own size."""
        return (z - self.mean).rounded(4, z.magnitude + self.mean.magnitude)

    def updated(self, batch: Statistics, values: int, momentum: float, rules: Rules) -> Statistics:
        """These running statistics after a batch with so many values a channel. `momentum` weights the old."""
        kept = rules[momentum_in_use](momentum)

        def blend(old: Bounded, new: Bounded) -> Bounded:
            value, error = kept * old.value + (1 - kept) * new.value, kept * old.error + (1 - kept) * new.error
            return Bounded(value, error, new.precision).rounded(4, old.magnitude + new.magnitude)

        variance = rules[kept_variance](batch.variance, values)
        return Statistics(blend(self.mean, batch.mean), blend(self.variance, variance))


@dataclass(frozen=True)
class Normalized:
    """(z - mean) / sqrt(variance + eps): batch normalization before gamma and beta.

    >>> z = Bounded.exact(np.reshape([1, 5], (2, 1, 1, 1)))
    >>> Normalized.by(Statistics.of(z, Rules()), z, eps=0.0, of_the_batch=True).output.value.ravel().tolist()
    [-1.0, 1.0]
    """

    output: Bounded
    inverse_deviation: Bounded
    #: The statistics are those of z itself, so the gradient flows through them.
    of_the_batch: bool

    @classmethod
    def by(cls, statistics: Statistics, z: Bounded, eps: float, *, of_the_batch: bool) -> Normalized:
        inverse_deviation = statistics.inverse_deviation(eps)
        return cls(statistics.centre(z) * inverse_deviation, inverse_deviation, of_the_batch)

    def backward(self, grad: Bounded) -> Bounded:
        """The gradient of z, given that of the output."""
        if self.of_the_batch:
            shift, slope = channel_mean(grad), self.output * channel_mean(grad * self.output)
            grad = (grad - shift - slope).rounded(4, grad.magnitude + shift.magnitude + slope.magnitude)
        return grad * self.inverse_deviation
