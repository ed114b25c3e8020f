"""Kernels that take and yield codes, but compute on float32 values in between."""

from collections.abc import Callable, Sequence

import numpy as np

from qconform.reference.conventions.codes.division import count_steps_in_kernel
from qconform.reference.conventions.codes.encoding import origin, saturation
from qconform.reference.conventions.codes.rounding import loop_tail, nearest
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.floats import fma
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.loops import Loop
from qconform.reference.tensors.kernels.operands import Operand

Kernel = Callable[[Rules], Array]
Function = Callable[..., Array]

#: How the elements that a vector loop leaves over are quantized.
_SCALAR_PATH = Rules.named("multiply-by-reciprocal", "zero-point-before-rounding")


def clamped(codes: Array, grid: Grid, rules: Rules) -> Array:
    """Saturate. NaN, which only overflowing float32 arithmetic yields, becomes the lowest code."""
    return f32(np.fmax(rules[saturation](f32(codes), grid), f32(grid.qmin)))


def nearest_in_runs(values: Array, rules: Rules, loop: Loop | None) -> Array:
    """`nearest`, where each innermost loop may end in another way of rounding."""
    rounded = nearest(values, rules)
    if loop is None or rules[loop_tail] is loop_tail.standard:
        return rounded
    return loop.each_run(rules[loop_tail], values, rounded)


def quantized(values: Array, grid: Grid, rules: Rules, loop: Loop | None = None) -> Array:
    """The codes of float32 `values`, as floats."""
    return clamped(rules[kernel_quantizer](values, grid, rules, loop), grid, rules)


@Step
def kernel_quantizer(values: Array, grid: Grid, rules: Rules, loop: Loop | None) -> Array:
    values, before, after = rules[origin](values, grid)
    steps = count_steps_in_kernel(values, before, grid, rules)
    return np.asarray(nearest_in_runs(steps, rules, loop) + after)


@Step
def operand_value(x: Operand) -> Array:
    return f32(x.steps * x.scale)


@operand_value.convention("zero-point-premultiplied")
def _premultiplied(x: Operand) -> Array:
    """An operand is dequantized as code * scale - zero_point * scale, with the second product rounded beforehand,
    so even zero can be slightly off."""
    return fma(x.codes, x.scale, -x.zero_point * x.scale)


@Step
def scalar_tail(codes: Array, scalar_path: Kernel, loop: Loop) -> Array:
    return codes


def _register_tail(width: int) -> None:
    @scalar_tail.convention(
        f"tail-of-{width}-zero-point-first",
        description=f"Elements after the last whole block of {width} take a scalar path that rounds "
        "x * (1 / scale) + zero_point, so equal inputs can get different codes. Where the "
        "blocks end depends on the layout, on broadcasting and on the number of threads.",
    )
    def _tail(codes: Array, scalar_path: Kernel, loop: Loop) -> Array:
        tail = loop.tail(width)
        return np.where(tail, scalar_path(_SCALAR_PATH), codes) if tail.any() else codes


for _width in (8, 16, 64):
    _register_tail(_width)


@scalar_tail.convention("tail-of-64-zero-point-not-premultiplied")
def _plain_tail(codes: Array, scalar_path: Kernel, loop: Loop) -> Array:
    """Elements after the last whole block of 64 take a scalar path that subtracts the zero point before it scales an
    operand, so equal inputs can get different codes."""
    tail = loop.tail(64)
    return np.where(tail, scalar_path(Rules.named("multiply-by-reciprocal")), codes) if tail.any() else codes


def through_floats(
    function: Function, operands: Sequence[Operand], grid: Grid, loop: Loop | None, rules: Rules
) -> Array:
    """The codes, as floats, of `function` of the operands' float32 values."""

    def body(chosen: Rules) -> Array:
        return quantized(f32(function(*map(chosen[operand_value], operands))), grid, chosen, loop)

    return body(rules) if loop is None else rules[scalar_tail](body(rules), body, loop)


@Step
def domain(
    on_codes: Callable[[], Array],
    function: Function,
    operands: Sequence[Operand],
    grid: Grid,
    loop: Loop | None,
    rules: Rules,
) -> Array:
    """The codes, as floats, of an op that is `function` of the operands' real values."""
    return on_codes()


@domain.convention("operands-dequantized")
def _on_floats(
    on_codes: Callable[[], Array],
    function: Function,
    operands: Sequence[Operand],
    grid: Grid,
    loop: Loop | None,
    rules: Rules,
) -> Array:
    """The operands are dequantized, the op runs in float32 and its result is quantized, which moves values beside a
    tie."""
    return through_floats(function, operands, grid, loop, rules)
