"""Faulty implementations: mistakes that the author of a kernel makes, each a few lines on top of `faults.plain`."""

import importlib
import pkgutil

from faults.catalogue.registry import CATALOGUE

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")

__all__ = ["CATALOGUE"]
