"""A right implementation of each op in plain NumPy, which imports nothing of qconform.

Each is a class of short methods, so that a fault is a class that overrides one of them. A module lists its
classes by op in `OPS`.
"""

import importlib
import pkgutil

PLAIN = {}
for module in pkgutil.iter_modules(__path__):
    PLAIN |= getattr(importlib.import_module(f"{__name__}.{module.name}"), "OPS", {})


def changed(op, *changes):
    """The op's class, with the methods of `changes` in place of the plain ones."""
    return type(op, (*changes, PLAIN[op]), {})


def implementation(op, *changes):
    """The same as a function from the op's arguments to its outputs."""
    call = changed(op, *changes)
    return lambda **arguments: call(**arguments).outputs()
