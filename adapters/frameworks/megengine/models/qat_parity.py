from __future__ import annotations

from typing import Any

from megengine.quantization.quantize import disable_fake_quant

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.models import Wishes, describe_model
from qconform.adapters.drivers.workflows import parity
from qconform.adapters.frameworks.megengine.models.network import check_batch
from qconform.adapters.frameworks.megengine.models.workflow import API, Workflow, qconfig_for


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
    model, qconfig = describe_model(layers, weights), qconfig_for(Wishes(**settings))
    check_batch(model, x)
    call.using(API)

    def build(stage: str) -> Workflow:
        built = Workflow(call, model, None if stage == "float" else qconfig)
        if stage == "off":
            disable_fake_quant(built.network)
        return built

    return parity(call, model, x, build, converted)
