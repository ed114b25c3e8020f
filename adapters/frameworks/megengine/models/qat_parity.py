from __future__ import annotations

from typing import Any

from megengine.quantization.quantize import disable_fake_quant

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.models import model_and_wishes
from qconform.adapters.drivers.workflows import parity
from qconform.adapters.frameworks.megengine.models.network import check_batch
from qconform.adapters.frameworks.megengine.models.workflow import API, Workflow, qconfig_for


def qat_parity(call: Call, x: Array, converted: bool, channels_last: bool | None, **arguments: Any) -> Outputs:
    supported_if(not channels_last, "its models are NCHW")
    model, wishes = model_and_wishes(**arguments)
    qconfig = qconfig_for(wishes)
    check_batch(model, x)
    call.using(API)

    def build(stage: str) -> Workflow:
        built = Workflow(call, model, None if stage == "float" else qconfig)
        if stage == "off":
            disable_fake_quant(built.network)
        return built

    return parity(call, model, x, build, converted)
