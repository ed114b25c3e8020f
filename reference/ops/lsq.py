"""Learned step size quantization, with the offset of LSQ+."""

import math

import numpy as np

from qconform.reference.blocks.learned import Pass, check_codes
from qconform.reference.conventions.training.gradients import learned_mask
from qconform.reference.core.arguments import as_tensor, require, require_shape
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.expected import Outputs
from qconform.reference.core.registry import DERIVED, op
from qconform.reference.core.rules import Rules
from qconform.reference.ops.fake_quantize import complete_grad
from qconform.reference.tensors.grid import Grid, Scale, ZeroPoint, along_axis


@op(inputs={"x": "float32", "grad": "float32"}, complete=complete_grad, elementwise=True)
def lsq(
    x: Array,
    grad: Array = DERIVED,
    *,
    scale: Scale,
    zero_point: ZeroPoint,
    qmin: int,
    qmax: int,
    grad_scale: float = 1.0,
    axis: int | None = None,
    offset: float | list[float] | None = None,
    learn_zero_point: bool = False,
    rules: Rules,
) -> Outputs:
    """Fake quantization with a gradient for the scale, as Esser et al. define it.

    With v = x / scale, strictly inside the range dy/dx is 1 and dy/dscale is round(v) - v. Elsewhere dy/dx is 0
    and dy/dscale is the end of the range. `offset` is subtracted first and added last, and yields `doffset`.
    `learn_zero_point` yields `dzero_point`. `grad_scale` multiplies the gradients of all parameters.

    >>> out = lsq(x=[0.25, 7.25], scale=1.0, zero_point=0, qmin=-8, qmax=7)
    >>> out["y"].tolist(), out["dx"].tolist(), float(out["dscale"])
    ([0.0, 7.0], [1.0, 0.0], 6.75)
    """
    check_codes(qmin, qmax)
    require_shape("grad", grad, x.shape)
    require(0 <= grad_scale < math.inf, "grad_scale", f"{grad_scale} is no factor; give a finite one from 0 up")
    grid = Grid.over(x, scale, zero_point, qmin, qmax, axis)
    shift = None
    if offset is not None:
        shift = along_axis("offset", as_tensor("offset", offset, "float32"), x.shape, axis)
        require(np.isfinite(shift).all(), "offset", "is not finite; give a finite float32")
    done = Pass.through(x, grad, grid, axis, rules[learned_mask], rules, shift)
    outputs = {"y": done.y(), "dx": done.dx(), "dscale": done.dscale(grad_scale)}
    if offset is not None:
        outputs["doffset"] = done.dshift(grad_scale)
    if learn_zero_point:
        outputs["dzero_point"] = done.dshift(-grad_scale * f64(np.squeeze(grid.scale)))
    return outputs
