from __future__ import annotations

from typing import Any

import numpy as np
from megengine.autodiff import GradManager
from megengine.quantization import TQT, QuantMode, create_qparams
from megengine.quantization.utils import tqt_forward

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.drivers.learner import train
from qconform.adapters.frameworks.megengine import get, put
from qconform.adapters.frameworks.megengine.quantizers.learner import ModuleLearner, module_codes
from qconform.adapters.frameworks.megengine.quantizers.lsq import parameter


def tqt(call: Call, x: Array, grad: Array, log2_scale: Any, qmin: int, qmax: int, axis: int | None) -> Outputs:
    source, exponent = put(call, x), parameter(call, log2_scale, x, axis)
    call.using("megengine.quantization.utils.tqt_forward")
    with GradManager().attach([source, exponent]) as tape:
        y = tqt_forward(qmin, qmax, source, exponent)
        tape.backward(y, put(call, grad))
    dlog2_scale = get(call, exponent.grad).reshape(() if axis is None else -1)
    return {"y": get(call, y), "dx": get(call, source.grad), "dlog2_scale": dlog2_scale}


def tqt_training(
    call: Call,
    x: Array,
    grad: Array,
    log2_scale: float,
    qmin: int,
    qmax: int,
    learning_rate: float,
    reload_before: int | None,
) -> Outputs:
    codes = module_codes(qmin, qmax)
    call.using("megengine.quantization.TQT")
    module = TQT(codes)
    module.set_qparams(create_qparams(QuantMode.SYMMERTIC, codes, put(call, np.array(2.0**log2_scale, np.float32))))
    learner = ModuleLearner(call, module, learning_rate, "log2_scale", lambda module: (module.scale, 1))
    return train(learner, x, grad, 0, reload_before)
