"""Training a MegEngine fake quantizer that has one parameter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import megengine
from megengine.autodiff import GradManager
from megengine.core.tensor.dtype import QuantDtypeMeta
from megengine.optimizer import SGD

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.frameworks.megengine import code_type, get, put, reloaded


def module_codes(qmin: int, qmax: int) -> QuantDtypeMeta:
    supported_if(qmin >= -128 and qmax <= (127 if qmin < 0 else 255), "its modules take ranges within 8 bits")
    return code_type("int8" if qmin < 0 else "uint8", qmin, qmax)


@dataclass
class ModuleLearner:
    call: Call
    module: Any
    learning_rate: float
    #: The name of the output that reports the parameter.
    name: str
    #: That output's value, and its derivative by the parameter that the module stores.
    read: Callable[[Any], tuple[megengine.Tensor, int]]

    def run(self, x: Array, grad: Array | None) -> Outputs:
        call, module = self.call, self.module
        source, [parameter] = put(call, x), module.parameters()
        value, slope = self.read(module)
        outputs = {self.name: get(call, value).reshape(())}
        if grad is None:
            return outputs | {"y": get(call, module(source))}
        with GradManager().attach([source, parameter]) as tape:
            y = module(source)
            tape.backward(y, put(call, grad))
        outputs |= {"y": get(call, y), "dx": get(call, source.grad)}
        outputs[f"d{self.name}"] = get(call, parameter.grad * slope).reshape(())
        SGD([parameter], lr=self.learning_rate).step().clear_grad()
        return outputs

    def reload(self) -> None:
        self.module = reloaded(self.module, type(self.module)(self.module.dtype))
