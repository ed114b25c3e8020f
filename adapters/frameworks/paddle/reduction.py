from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.unweighted import by_pooling
from qconform.adapters.frameworks.paddle.pooling import qavg_pool2d


def qmean(call: Call, x: Array, **params: Any) -> Outputs:
    return by_pooling(qavg_pool2d, call, x, **params)
