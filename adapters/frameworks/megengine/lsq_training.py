from __future__ import annotations

from typing import Any

import megengine
import numpy as np
from megengine.quantization import LSQ, QuantMode, create_qparams

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.drivers.learner import train
from qconform.adapters.frameworks.megengine import put
from qconform.adapters.frameworks.megengine.learner import ModuleLearner, module_codes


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
