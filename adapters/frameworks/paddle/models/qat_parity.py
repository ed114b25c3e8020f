from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.models import model_and_wishes
from qconform.adapters.drivers.workflows import converts_on_cpu, parity
from qconform.adapters.frameworks.paddle import CPU_ONLY, require_onednn
from qconform.adapters.frameworks.paddle.models.imperative import API, OFF, Imperative, options_for


def qat_parity(call: Call, x: Array, converted: bool, channels_last: bool | None, **arguments: Any) -> Outputs:
    implemented_if(not channels_last, "build models with their channels last")
    model, wishes = model_and_wishes(**arguments)
    options = {"float": None, "off": OFF, "on": options_for(wishes)}
    converted = converted and converts_on_cpu(call, model, CPU_ONLY)
    if converted:
        supported_if(wishes.bits == 8, "its int8 passes take models of 8 bits only")
        require_onednn(call)
    call.using(f"{API}, Paddle Inference with oneDNN int8")
    return parity(call, model, x, lambda stage: Imperative(call, model, options[stage]), converted)
