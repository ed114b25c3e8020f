from __future__ import annotations

from typing import Any

import megengine
import numpy as np
from megengine.autodiff import GradManager
from megengine.quantization import LSQ, QuantMode, create_qparams
from megengine.quantization.utils import lsq_forward

from qconform.adapters.api import Array, Call, Outputs, broadcastable, per_channel, supported_if
from qconform.adapters.drivers.learner import train
from qconform.adapters.frameworks.megengine import get, put
from qconform.adapters.frameworks.megengine.quantizers.learner import ModuleLearner, module_codes


def parameter(call: Call, values: Any, x: Array, axis: int | None) -> megengine.Tensor:
    """One value a channel, shaped so that it broadcasts against x."""
    return put(call, broadcastable(per_channel(values, 1 if axis is None else x.shape[axis], "float32"), x.ndim, axis))


def lsq(
    call: Call,
    x: Array,
    grad: Array,
    scale: Any,
    zero_point: Any,
    qmin: int,
    qmax: int,
    grad_scale: float,
    axis: int | None,
    offset: Any,
    learn_zero_point: bool,
) -> Outputs:
    supported_if(offset is None, "its LSQ has no offset")
    supported_if(not learn_zero_point, "its LSQ gives the zero point no gradient")
    source, step = put(call, x), parameter(call, scale, x, axis)
    fixed = parameter(call, zero_point, x, axis), put(call, np.array([grad_scale], np.float32))
    call.using("megengine.quantization.utils.lsq_forward")
    with GradManager().attach([source, step]) as tape:
        y = lsq_forward(qmin, qmax, source, step, *fixed)
        tape.backward(y, put(call, grad))
    dscale = get(call, step.grad).reshape(() if axis is None else -1)
    return {"y": get(call, y), "dx": get(call, source.grad), "dscale": dscale}


def lsq_training(
    call: Call,
    x: Array,
    grad: Array,
    role: str,
    qmin: int,
    qmax: int,
    learning_rate: float,
    scale: Any,
    zero_point: int,
    axis: int | None,
    learn_offset: bool,
    warmup: int,
    warmup_momentum: float,
    reload_before: int | None,
) -> Outputs:
    supported_if(not learn_offset, "its LSQ has no offset")
    supported_if(axis is None, "its LSQ module has one step a tensor")
    supported_if(scale is not None or zero_point == 0, "its LSQ module takes a zero point only with a step")
    codes = module_codes(qmin, qmax)
    call.using("megengine.quantization.LSQ")
    module = LSQ(codes)
    if scale is not None:
        grid = (put(call, np.asarray(value, np.float32).reshape(())) for value in (scale, zero_point))
        module.set_qparams(create_qparams(QuantMode.ASYMMERTIC, codes, *grid))
    return train(ModuleLearner(call, module, learning_rate, "scale", _step), x, grad, warmup, reload_before)


def _step(module: LSQ) -> tuple[megengine.Tensor, int]:
    """The module uses the magnitude of its parameter, whose slope MegEngine takes as -1 at 0."""
    return module.get_qparams().scale, 1 if module.step_size.item() > 0 else -1
