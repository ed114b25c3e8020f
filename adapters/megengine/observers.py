from __future__ import annotations

from typing import Any

import numpy as np
from megengine import quantization

from qconform.adapters.api import Array, Call, Outputs, supported_if, trajectory
from qconform.adapters.megengine import code_type, get, put


def observe_minmax(call: Call, x: Array, **scheme: Any) -> Outputs:
    return _observe(call, x, "MinMaxObserver", **scheme)


def observe_ema(call: Call, x: Array, **scheme: Any) -> Outputs:
    return _observe(call, x, "ExponentialMovingAverageObserver", **scheme)


def _observe(
    call: Call,
    x: Array,
    name: str,
    dtype: str,
    qmin: int,
    qmax: int,
    symmetric: bool,
    axis: int | None,
    **settings: Any,
) -> Outputs:
    supported_if(axis is None, "its observers see the whole tensor")
    supported_if(not symmetric or qmin < 0, "its symmetric mode has no zero point, so it needs signed codes")
    mode = quantization.QuantMode.SYMMERTIC if symmetric else quantization.QuantMode.ASYMMERTIC
    call.using(f"megengine.quantization.{name}")
    observer = getattr(quantization, name)(mode=mode, dtype=code_type(dtype, qmin, qmax), **settings)
    states = []
    for batch in x:
        observer(put(call, batch))
        chosen = observer.get_qparams()
        states.append(
            {
                "min": get(call, observer.min_val),
                "max": get(call, observer.max_val),
                "scale": get(call, chosen.scale),
                "zero_point": np.zeros(()) if chosen.zero_point is None else get(call, chosen.zero_point),
            }
        )
    return trajectory(states)
