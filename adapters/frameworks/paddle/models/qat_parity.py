from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.models import Wishes, describe_model
from qconform.adapters.drivers.workflows import converts_on_cpu, parity
from qconform.adapters.frameworks.paddle.models.imperative import API, OFF, Imperative, options_for
from qconform.adapters.frameworks.paddle.models.predictor import CPU_ONLY, require_int8


def qat_parity(
    call: Call,
    x: Array,
    weights: Array,
    layers: list[dict[str, Any]],
    converted: bool,
    channels_last: bool | None,
    **settings: Any,
) -> Outputs:
    supported_if(not channels_last, "its models are NCHW")
    model, wishes = describe_model(layers, weights), Wishes(**settings)
    options = {"float": None, "off": OFF, "on": options_for(wishes)}
    converted = converted and converts_on_cpu(call, model, CPU_ONLY)
    if converted:
        require_int8(call, wishes.bits)
    call.using(f"{API}, Paddle Inference with oneDNN int8")
    return parity(call, model, x, lambda stage: Imperative(call, model, options[stage]), converted)
