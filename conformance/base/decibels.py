"""The one measure of lost signal, for layers, live models and checkpoints alike."""

import math


def decibels(signal: float, noise: float) -> float:
    """The ratio of two energies.

    >>> decibels(100, 1), decibels(0, 0), decibels(0, 1)
    (20.0, inf, -inf)
    """
    if noise == 0:
        return math.inf
    ratio = float(signal) / float(noise)
    return -math.inf if ratio == 0 else 10 * math.log10(ratio)
