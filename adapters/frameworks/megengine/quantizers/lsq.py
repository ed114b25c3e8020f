from __future__ import annotations

from typing import Any

import megengine
import numpy as np
from megengine.autodiff import GradManager
from megengine.quantization import LSQ, QuantMode, create_qparams
from megengine.quantization.utils import lsq_forward

from qconform.adapters.api import Array, Call, Outputs, broadcastable, per_channel, supported_if
from qconform.adapters.arguments.training import Lsq, LsqTraining
from qconform.adapters.drivers.learner import train
from qconform.adapters.frameworks.megengine import get, put
from qconform.adapters.frameworks.megengine.quantizers.learner import ModuleLearner, module_codes


def parameter(call: Call, values: Any, x: Array, axis: int | None) -> megengine.Tensor:
    """One value a channel, shaped so that it broadcasts against x."""
    return put(call, broadcastable(per_channel(values, 1 if axis is None else x.shape[axis], "float32"), x.ndim, axis))


def lsq(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    given = Lsq(**params)
    supported_if(given.offset is None, "its LSQ has no offset")
    supported_if(not given.learn_zero_point, "its LSQ gives the zero point no gradient")
    source, scale = put(call, x), parameter(call, given.scale, x, given.axis)
    fixed = parameter(call, given.zero_point, x, given.axis), put(call, np.array([given.grad_scale], np.float32))
    call.using("megengine.quantization.utils.lsq_forward")
    with GradManager().attach([source, scale]) as tape:
        y = lsq_forward(given.qmin, given.qmax, source, scale, *fixed)
        tape.backward(y, put(call, grad))
    dscale = get(call, scale.grad).reshape(() if given.axis is None else -1)
    return {"y": get(call, y), "dx": get(call, source.grad), "dscale": dscale}


def lsq_training(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    given = LsqTraining(**params)
    supported_if(not given.learn_offset, "its LSQ has no offset")
    supported_if(given.axis is None, "its LSQ module has one scale a tensor")
    supported_if(
        given.scale is not None or given.zero_point == 0, "its LSQ module takes a zero point only with a scale"
    )
    codes = module_codes(given.qmin, given.qmax)
    call.using("megengine.quantization.LSQ")
    module = LSQ(codes)
    if given.scale is not None:
        grid = (put(call, np.asarray(value, np.float32).reshape(())) for value in (given.scale, given.zero_point))
        module.set_qparams(create_qparams(QuantMode.ASYMMERTIC, codes, *grid))
    return train(
        ModuleLearner(call, module, given.learning_rate, "scale", _scale), x, grad, given.warmup, given.reload_before
    )


def _scale(module: LSQ) -> tuple[megengine.Tensor, int]:
    """The module uses the magnitude of its parameter, whose slope MegEngine takes as -1 at 0."""
    return module.get_qparams().scale, 1 if module.step_size.item() > 0 else -1
