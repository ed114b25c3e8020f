"""The difference of two quantized tensors, and its square."""

import numpy as np

from qconform.reference.conventions.unweighted.binary import of_pairs
from qconform.reference.conventions.unweighted.differences import squaring, subtraction
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import DERIVED, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.grid import ActivationType, complete_activation_range
from qconform.reference.tensors.kernels.arguments import check_type
from qconform.reference.tensors.kernels.loops import Layout, Loop
from qconform.reference.tensors.kernels.operands import Operand, output_grid, whole_grid


@op(inputs={"a": "dtype", "b": "dtype"}, complete=complete_activation_range, elementwise=True)
def qsub(
    a: Array,
    b: Array,
    *,
    a_scale: float,
    a_zero_point: int,
    b_scale: float,
    b_zero_point: int,
    y_scale: float,
    y_zero_point: int,
    dtype: ActivationType,
    relu: bool = False,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    layout: Layout = "contiguous",
    threads: int = 1,
    rules: Rules,
) -> Outputs:
    """Subtract `b` from `a`: the exact difference of their real values, rounded once. They broadcast as in NumPy.

    >>> zero_points = dict(a_zero_point=0, b_zero_point=0, y_zero_point=10)
    >>> qsub(a=[0, 6, 0], b=[1, 3, 99], a_scale=1.0, b_scale=1.0, y_scale=2.0, dtype="uint8", **zero_points).tolist()
    [10, 12, 0]
    """
    first, second = Operand.of("a", a, a_scale, a_zero_point), Operand.of("b", b, b_scale, b_zero_point)
    grid, loop = output_grid(y_scale, y_zero_point, dtype, qmin, qmax, relu), Loop.over_pairs(a, b, layout, threads)
    return {"y": Expected.exact(of_pairs(subtraction, np.subtract, first, second, grid, loop, rules).astype(dtype))}


@op(inputs={"a": "dtype", "b": "dtype"}, complete=check_type, elementwise=True)
def qsquared_difference(
    a: Array,
    b: Array,
    *,
    a_scale: float,
    a_zero_point: int,
    b_scale: float,
    b_zero_point: int,
    y_scale: float,
    y_zero_point: int,
    dtype: ActivationType,
    rules: Rules,
) -> Outputs:
    """Square the difference of two quantized tensors: the exact (a - b)^2, rounded once. They broadcast.

    >>> grids = dict(a_scale=1.0, b_scale=1.0, y_scale=2.0, a_zero_point=0, b_zero_point=0, y_zero_point=0)
    >>> qsquared_difference(a=[1, -1, 99], b=2, dtype="int8", **grids).tolist()
    [0, 4, 127]
    """
    first, second = Operand.of("a", a, a_scale, a_zero_point), Operand.of("b", b, b_scale, b_zero_point)
    grid, loop = whole_grid("y", y_scale, y_zero_point, dtype), Loop.over_pairs(a, b, "contiguous", 1)

    def of_floats(left: Array, right: Array) -> Array:
        return f32(np.square(left - right))

    return {"y": Expected.exact(of_pairs(squaring, of_floats, first, second, grid, loop, rules).astype(dtype))}
