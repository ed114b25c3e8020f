"""Fake quantization and its straight-through gradient."""

import numpy as np

from qconform.reference.blocks.on_grid import on_grid
from qconform.reference.conventions.codes.encoding import (
    decode,
    grid_in_use,
    saturation,
    subnormals,
    unclipped_codes,
)
from qconform.reference.conventions.training.gradients import gradient_mask
from qconform.reference.core.arguments import as_tensor, require_shape
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.grid import CodeType, Grid, Scale, ZeroPoint, complete_range


def complete_grad(arguments: Arguments) -> None:
    """Default the incoming gradient to ones."""
    if arguments["grad"] is None:
        arguments["grad"] = np.ones_like(as_tensor("x", arguments["x"], "float32"))


def _complete(arguments: Arguments) -> None:
    complete_range(arguments)
    complete_grad(arguments)


@op(inputs={"x": "float32", "grad": "float32"}, complete=_complete, elementwise=True)
def fake_quantize(
    x: Array,
    grad: Array = DERIVED,
    *,
    scale: Scale,
    zero_point: ZeroPoint,
    dtype: CodeType,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    axis: int | None = None,
    rules: Rules,
) -> Outputs:
    """Quantize, then dequantize. The gradient passes where the rounded code is in range.

    >>> out = fake_quantize(x=[2.5, 7.25, 7.5], scale=1.0, zero_point=0, dtype="int8", qmin=-8, qmax=7)
    >>> out["y"].tolist(), out["dx"].tolist()
    ([2.0, 7.0, 7.0], [1.0, 1.0, 0.0])
    """
    require_shape("grad", grad, x.shape)
    grid = Grid.over(x, scale, zero_point, qmin, qmax, axis)
    unclipped = unclipped_codes(x, grid, rules)
    y = decode(rules[saturation](unclipped, grid), grid, rules)
    passes = rules[gradient_mask](rules[subnormals](x), unclipped, grid_in_use(grid, rules))
    return {
        "y": on_grid(y, grid, unjudged=np.isnan(x)),
        "dx": Expected.exact(np.where(passes, grad, f32(0)), unjudged=np.isnan(x)),
    }
