"""Faulty implementations: mistakes that the author of a kernel makes, each a few lines on top of `faults.plain`."""

from faults.catalogue import (  # noqa: F401
    codes,
    conv_bn,
    dynamic,
    elementwise,
    histogram,
    kernels,
    learned,
    loops,
    observers,
    pooling,
    preparing,
    quantize,
    workflows,
)
from faults.catalogue.registry import CATALOGUE

__all__ = ["CATALOGUE"]
