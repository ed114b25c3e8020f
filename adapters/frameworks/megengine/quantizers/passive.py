from __future__ import annotations

from typing import Any

import numpy as np
from megengine import quantization

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.drivers.streams import Events, follow, given_parameters
from qconform.adapters.frameworks.megengine import code_type, get, put
from qconform.adapters.frameworks.megengine.quantizers.observers import Observer


def observe_passive(call: Call, x: Array, scale: Any, zero_point: Any, events: Events, **codes: Any) -> Outputs:
    call.using("megengine.quantization.PassiveObserver")
    return follow(_Passive(call, given_parameters(scale, zero_point, len(x)), code_type(**codes)), x, events)


class _Passive(Observer):
    def __init__(self, call: Call, given: list[tuple[float, int]], codes: Any) -> None:
        self._given, self._current = iter(given), given[0]
        super().__init__(call, lambda: self._set(quantization.PassiveObserver(codes), given[0]))

    def _set(self, observer: Any, parameters: tuple[float, int]) -> Any:
        scale, zero_point = (put(self.call, np.asarray(value, np.float32)) for value in parameters)
        mode = quantization.QuantMode.ASYMMERTIC
        observer.set_qparams(quantization.create_qparams(mode, observer.dtype, scale, zero_point))
        return observer

    def observe(self, batch: Array) -> Outputs:
        wanted = next(self._given)
        if wanted != self._current:
            self._current = wanted
            self._set(self.stub.act_observer, wanted)
        return {"y": get(self.call, self.stub(put(self.call, batch))), **self.reported()}
