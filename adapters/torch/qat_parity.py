from __future__ import annotations

from typing import Any

from torch.ao import quantization

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.models import Wishes, describe_model
from qconform.adapters.torch import select
from qconform.adapters.torch.eager import Eager, api, on_the_cpu, qconfig_for
from qconform.adapters.workflows import parity


def qat_parity(call: Call, x: Array, weights: Array, layers: list[dict[str, Any]], **settings: Any) -> Outputs:
    supported_if(call.variant != "pt2e", "its converted graph computes in float until a compiler lowers it; see export")
    on_the_cpu(call)
    select(call)
    model, wishes = describe_model(layers, weights), Wishes(**settings)
    call.using(api(wishes))

    def build(stage: str) -> Eager:
        built = Eager(call, model, None if stage == "float" else qconfig_for(call, wishes))
        if stage == "off":
            built.network.apply(quantization.disable_fake_quant)
        return built

    return parity(model, x, build)
