from __future__ import annotations

from typing import Any

import numpy as np
from torch.ao import quantization

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.models import model_and_wishes
from qconform.adapters.drivers.workflows import Convertible, converts_on_cpu, parity
from qconform.adapters.frameworks.torch import select
from qconform.adapters.frameworks.torch.models.eager import CPU_ONLY, Eager, api, graph_api, qconfig_for


def qat_parity(call: Call, x: Array, converted: bool, channels_last: bool | None, **arguments: Any) -> Outputs:
    select(call)
    model, wishes = model_and_wishes(**arguments)
    converted = converted and converts_on_cpu(call, model, CPU_ONLY)
    graph = call.variant == "pt2e"
    if x.ndim == 5 and (graph if channels_last is None else channels_last):  # PT2E's guide to x86 uses this layout
        x = np.moveaxis(np.moveaxis(x, 2, -1).copy(), -1, 2)
    call.using(f"{graph_api(wishes)}, lowered to x86" if graph else api(wishes))

    def build(stage: str) -> Convertible:
        if graph and stage != "float":
            from qconform.adapters.frameworks.torch.models.graphs import Graph

            return Graph(call, model, wishes, x[0], quantizing=stage == "on")
        built = Eager(call, model, None if stage == "float" else qconfig_for(call, wishes))
        if stage == "off":
            built.network.apply(quantization.disable_fake_quant)
        return built

    return parity(call, model, x, build, converted)
