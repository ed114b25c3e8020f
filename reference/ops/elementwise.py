"""Adding and multiplying quantized tensors, by each other or by a real number."""

from collections.abc import Callable
from fractions import Fraction
from typing import get_args

import numpy as np

from qconform.reference.conventions.unweighted.binary import addition, multiplication, of_pairs, scalar_addition
from qconform.reference.core.arguments import require, require_choice
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.floats import SMALLEST_NORMAL
from qconform.reference.tensors.grid import ActivationType, CodeType, Grid, complete_activation_range
from qconform.reference.tensors.kernels.arguments import as_attribute
from qconform.reference.tensors.kernels.loops import Layout, Loop
from qconform.reference.tensors.kernels.operands import Operand, output_grid


@op(inputs={"a": "dtype", "b": "dtype"}, complete=complete_activation_range, elementwise=True)
def qadd(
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
    """Add two quantized tensors: the exact sum of their real values, rounded once. They broadcast as in NumPy.

    >>> zero_points = dict(a_zero_point=0, b_zero_point=0, y_zero_point=0)
    >>> qadd(a=[1, 3], b=0, a_scale=1.0, b_scale=1.0, y_scale=2.0, dtype="uint8", **zero_points).tolist()
    [0, 2]
    """
    first, second = Operand.of("a", a, a_scale, a_zero_point), Operand.of("b", b, b_scale, b_zero_point)
    grid, loop = output_grid(y_scale, y_zero_point, dtype, qmin, qmax, relu), Loop.over_pairs(a, b, layout, threads)
    codes = of_pairs(addition, np.add, first, second, grid, loop, rules)
    in_range = np.all((codes >= qmin) & (codes <= qmax))  # a faulty kernel's codes may need a wider type
    return {"y": Expected.exact(codes.astype(dtype if in_range else "int32"))}


@op(inputs={"a": "dtype", "b": "dtype"}, complete=complete_activation_range, elementwise=True)
def qmul(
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
    """Multiply two quantized tensors: the exact product of their real values, rounded once. They broadcast.

    >>> zero_points = dict(a_zero_point=0, b_zero_point=0, y_zero_point=1)
    >>> qmul(a=[1, -3, 99], b=5, a_scale=1.0, b_scale=1.0, y_scale=2.0, dtype="int8", **zero_points).tolist()
    [3, -7, 127]
    """
    first, second = Operand.of("a", a, a_scale, a_zero_point), Operand.of("b", b, b_scale, b_zero_point)
    grid, loop = output_grid(y_scale, y_zero_point, dtype, qmin, qmax, relu), Loop.over_pairs(a, b, layout, threads)
    return {"y": Expected.exact(of_pairs(multiplication, np.multiply, first, second, grid, loop, rules).astype(dtype))}


def _check_type(arguments: Arguments) -> None:
    require_choice("dtype", arguments["dtype"], get_args(CodeType))


@op(inputs={"x": "dtype"}, complete=_check_type)
def qadd_scalar(
    x: Array, *, scalar: float, x_scale: float, x_zero_point: int, dtype: CodeType, relu: bool = False, rules: Rules
) -> Outputs:
    """Add a real number to a quantized tensor, and move its grid along.

    The zero point moves by the nearest whole number of steps. If that takes it out of the range, it stays at the
    range's end and the scale grows until the moved values fit.

    >>> result = qadd_scalar(x=[0, 10, 255], scalar=10.0, x_scale=0.5, x_zero_point=10, dtype="uint8")
    >>> result["y"].tolist(), round(float(result["y_scale"]), 6), int(result["y_zero_point"])
    ([10, 19, 255], 0.519608, 0)
    """
    operand, number, limits = (
        Operand.of("x", x, x_scale, x_zero_point),
        f32(as_attribute("scalar", scalar)),
        np.iinfo(dtype),
    )
    whole_steps = round(Fraction(float(number)) / Fraction(float(operand.scale)))
    moved = int(operand.zero_point) - whole_steps
    zero_point = min(max(moved, limits.min), limits.max)
    span = limits.max - limits.min
    scale = float(Fraction(float(operand.scale)) * (span + abs(moved - zero_point)) / span)
    return _on_own_grid(
        lambda grid: rules[scalar_addition](operand, number, float(whole_steps), grid, rules),
        scale,
        zero_point,
        dtype,
        relu,
    )


@op(inputs={"x": "dtype"}, complete=_check_type)
def qmul_scalar(
    x: Array, *, scalar: float, x_scale: float, x_zero_point: int, dtype: CodeType, relu: bool = False, rules: Rules
) -> Outputs:
    """Multiply a quantized tensor by a real number, without loss: the scale takes its size.

    A negative number mirrors the codes and the zero point within the range. Zero yields codes 0 with scale 1.

    >>> result = qmul_scalar(x=[0, 10, 255], scalar=-2.0, x_scale=0.5, x_zero_point=10, dtype="uint8")
    >>> result["y"].tolist(), float(result["y_scale"]), int(result["y_zero_point"])
    ([255, 245, 0], 1.0, 245)
    """
    operand, number, limits = (
        Operand.of("x", x, x_scale, x_zero_point),
        f32(as_attribute("scalar", scalar)),
        np.iinfo(dtype),
    )
    scale, zero_point = float(np.abs(f64(number)) * f64(operand.scale)), int(operand.zero_point)
    if number == 0:
        scale, zero_point = 1.0, 0
    elif number < 0:
        zero_point = limits.min + limits.max - zero_point
    codes = operand.steps * np.sign(number) + f32(zero_point)
    return _on_own_grid(lambda grid: f32(np.clip(codes, grid.qmin, grid.qmax)), scale, zero_point, dtype, relu)


def _on_own_grid(codes: Callable[[Grid], Array], scale: float, zero_point: int, dtype: str, relu: bool) -> Outputs:
    usable = SMALLEST_NORMAL <= f32(scale) < np.inf
    require(usable, "scalar", f"makes the scale {scale:.3g}, which is no normal float32; give one nearer to 1")
    limits = np.iinfo(dtype)
    grid = output_grid(scale, zero_point, dtype, limits.min, limits.max, relu)
    return {
        "y": Expected.exact(codes(grid).astype(dtype)),
        "y_scale": Expected.within(
            grid.scale, f64(np.spacing(grid.scale)), "one ulp, for a scale worked out in float64"
        ),
        "y_zero_point": Expected.exact(np.asarray(zero_point, np.int32)),
    }
