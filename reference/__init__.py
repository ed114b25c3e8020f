"""The ground truth: one function an op, taking its inputs and params as keywords.

An op with the single output `y` returns that array. Any other returns a dict of arrays.

>>> from qconform.reference import quantize
>>> quantize(x=[0.5, 1.5, 300], scale=1.0, zero_point=0, dtype="int8").tolist()
[0, 2, 127]
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from qconform.reference import conventions, families, ops
from qconform.reference.core.arguments import InvalidArgument
from qconform.reference.core.registry import OPS

for _room in (conventions, ops, families):  # importing a module registers its ops and conventions
    for _module in pkgutil.walk_packages(_room.__path__, f"{_room.__name__}."):
        importlib.import_module(_module.name)

__all__ = ["InvalidArgument"]
__all__ += sorted(OPS)


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in OPS:
        raise AttributeError(f"qconform.reference has no op {name!r}")
    return OPS[name].public


def __dir__() -> list[str]:
    return __all__
