"""The statistics of batch normalization."""

import numpy as np

from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.rules import Step
from qconform.reference.numerics.bounded import Bounded

_KEEP_THE_DEFAULT = "Keep the default, or check the batch norm's arguments after preparing the model."
DROP_THE_BATCH = "Drop a last batch that has one value a channel."


@Step
def epsilon_in_use(eps: float) -> float:
    return eps


@epsilon_in_use.convention("epsilon-reset-to-1e-5", fault=True, advice=_KEEP_THE_DEFAULT)
def _default_epsilon(eps: float) -> float:
    """The batch norm's epsilon is dropped, and 1e-5 is used in its place."""
    return 1e-5


@Step
def momentum_in_use(momentum: float) -> float:
    return momentum


@momentum_in_use.convention("momentum-reset-to-0.9", fault=True, advice=_KEEP_THE_DEFAULT)
def _default_momentum(momentum: float) -> float:
    """The batch norm's momentum is dropped: the old statistics always get a weight of 0.9."""
    return 0.9


@Step
def variance_rounding(variance: Array, mean_square: Array) -> Array:
    """The size of what is rounded while the variance is summed. This covers two passes and Welford's update."""
    return f64(np.sqrt(variance * mean_square))


@variance_rounding.convention("variance-from-mean-square", advice="Keep each channel's mean near its spread.")
def _mean_square(variance: Array, mean_square: Array) -> Array:
    """The variance is the mean square minus the squared mean, which cancels where the mean dwarfs the spread."""
    return 3 * mean_square


@Step
def kept_variance(biased: Bounded, count: int) -> Bounded:
    """What the running variance averages. A single value has no spread."""
    return biased.scaled(count / max(count - 1, 1))


@kept_variance.convention("biased-running-variance", redefines=True)
def _biased(biased: Bounded, count: int) -> Bounded:
    """The running variance averages the biased batch variance, without the factor n / (n - 1)."""
    return biased


@kept_variance.convention("variance-of-one-value-is-nan", fault=True, advice=DROP_THE_BATCH)
def _divided_by_zero(biased: Bounded, count: int) -> Bounded:
    """With one value a channel the variance is divided by n - 1 = 0, so the running variance is NaN from then on."""
    return biased.scaled(count / (count - 1) if count > 1 else np.nan)


@Step
def frozen_gradient(gradient: Bounded) -> Bounded:
    """What gamma or beta gets from a frozen batch norm."""
    return gradient


@frozen_gradient.convention("frozen-gamma-and-beta-detached", redefines=True)
def _detached(gradient: Bounded) -> Bounded:
    """Freezing a batch norm also cuts its gradients to gamma and beta. Gamma keeps what reaches it through the
    folded weights."""
    return gradient.moved(np.zeros_like)


@Step
def modes_in_use(modes: Array) -> Array:
    """The mode of each pass, given those that were asked for."""
    return modes


@modes_in_use.convention("freezing-ignored", fault=True, advice="Freeze each module through its own method.")
def _not_frozen(modes: Array) -> Array:
    """The request to freeze passes over this batch norm, which goes on using and tracking batch statistics."""
    return np.where(modes == "frozen", "train", modes)


@Step
def settings_after_switch(eps: float, momentum: float) -> tuple[float, float]:
    """Epsilon and momentum, once the batch norm has been switched from batch to running statistics."""
    return eps, momentum


@settings_after_switch.convention("settings-reset-by-evaluation", fault=True, advice=_KEEP_THE_DEFAULT)
def _defaults_after_switch(eps: float, momentum: float) -> tuple[float, float]:
    """Switching to evaluation replaces the batch norm by one with an epsilon of 1e-5 and a momentum of 0.9."""
    return 1e-5, 0.9
