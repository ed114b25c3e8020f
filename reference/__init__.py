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

from qconform.reference import ops
from qconform.reference.conventions import layers_by_range  # noqa: F401 (it registers its conventions)
from qconform.reference.core.arguments import InvalidArgument
from qconform.reference.core.registry import OPS
from qconform.reference.families import bugs, formulas, widths  # noqa: F401 (they register their conventions)

for _module in pkgutil.iter_modules(ops.__path__):
    importlib.import_module(f"{ops.__name__}.{_module.name}")

__all__ = ["InvalidArgument"]
__all__ += sorted(OPS)


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in OPS:
        raise AttributeError(f"qconform.reference has no op {name!r}")
    return OPS[name].public


def __dir__() -> list[str]:
    return __all__
