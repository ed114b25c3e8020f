from __future__ import annotations

import importlib
from typing import Any

import torch

from qconform.adapters.api import Array, Call, Outputs, supported_if, trajectory
from qconform.adapters.torch import QUANTIZED_TYPES, get, put, select


def observe_minmax(call: Call, x: Array, axis: int | None, **scheme: Any) -> Outputs:
    name = "MinMaxObserver" if axis is None else "PerChannelMinMaxObserver"
    return _observe(call, x, name, _settings(call, x, axis, **scheme))


def observe_ema(call: Call, x: Array, momentum: float, axis: int | None, **scheme: Any) -> Outputs:
    name = "MovingAverageMinMaxObserver" if axis is None else "MovingAveragePerChannelMinMaxObserver"
    settings = {**_settings(call, x, axis, **scheme), "averaging_constant": 1 - momentum}
    return _observe(call, x, name, settings)


def _settings(
    call: Call, x: Array, axis: int | None, dtype: str, qmin: int, qmax: int, symmetric: bool
) -> dict[str, Any]:
    qscheme = f"per_{'tensor' if axis is None else 'channel'}_{'symmetric' if symmetric else 'affine'}"
    return {
        "dtype": getattr(torch, dtype) if call.variant == "pt2e" else QUANTIZED_TYPES[dtype],
        "qscheme": getattr(torch, qscheme),
        "quant_min": qmin,
        "quant_max": qmax,
        **({} if axis is None else {"ch_axis": axis % (x.ndim - 1)}),
    }


def _observe(call: Call, x: Array, name: str, settings: dict[str, Any]) -> Outputs:
    select(call)
    package = "torchao.quantization.pt2e" if call.variant == "pt2e" else "torch.ao.quantization"
    library = importlib.import_module(package)
    fused = call.variant == "fused"
    if fused:
        supported_if(settings.get("ch_axis", 0) == 0, "the fused op takes channels on axis 0 only")
        call.using(f"{package}.FusedMovingAvgObsFakeQuantize({name})")
        module = library.FusedMovingAvgObsFakeQuantize(getattr(library, name), **settings).to(call.device)
        observer = module.activation_post_process
    else:
        call.using(f"{package}.{name}")
        module = observer = getattr(library, name)(**settings).to(call.device)

    shape = [-1] if "ch_axis" in settings else []
    states = []
    for batch in x:
        module(put(call, batch))
        # The fused op's own parameters are the ones that it quantized this batch with.
        scale, zero_point = (module.scale, module.zero_point) if fused else observer.calculate_qparams()
        state = {"min": observer.min_val, "max": observer.max_val, "scale": scale, "zero_point": zero_point}
        states.append({key: get(call, value).reshape(shape) for key, value in state.items()})
    return trajectory(states)
