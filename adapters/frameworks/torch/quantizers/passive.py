from __future__ import annotations

from typing import Any

import torch

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.drivers.streams import Events, follow, given_parameters
from qconform.adapters.frameworks.torch import get, put
from qconform.adapters.frameworks.torch.quantizers.observers import Observer, library, observer_settings


def observe_passive(call: Call, x: Array, scale: Any, zero_point: Any, events: Events, **codes: Any) -> Outputs:
    return follow(_Fixed(call, given_parameters(scale, zero_point, len(x)), codes), x, events)


class _Fixed(Observer):
    def __init__(self, call: Call, given: list[tuple[float, int]], codes: dict[str, Any]) -> None:
        package, self._given, self._current = library(call), iter(given), given[0]
        call.using(f"{package.__name__}.FixedQParamsFakeQuantize")
        settings = {"scale": given[0][0], "zero_point": given[0][1], **observer_settings(call, **codes)}
        super().__init__(
            call, lambda: package.FixedQParamsFakeQuantize(package.FixedQParamsObserver.with_args(**settings))
        )

    def observe(self, batch: Array) -> Outputs:
        wanted = next(self._given)
        if wanted != self._current:  # it has no setter, but its parameters are entries of its state dict
            self._current = wanted
            entries = {
                prefix + name: torch.tensor([value])
                for prefix in ("", "activation_post_process.")
                for name, value in zip(("scale", "zero_point"), wanted, strict=True)
            }
            self.module.load_state_dict({**self.module.state_dict(), **entries})
        y = get(self.call, self.module(put(self.call, batch)))
        scale, zero_point = (get(self.call, value).reshape(()) for value in self.module.calculate_qparams())
        return {"scale": scale, "zero_point": zero_point, "y": y}
