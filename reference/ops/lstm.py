"""An LSTM that holds its input, its weights, its gates and its states as integers."""

import math
from typing import Literal, get_args

import numpy as np

from qconform.reference.blocks.drift import Drift
from qconform.reference.conventions.functions.recurrence import (
    SUM_BITS,
    Function,
    cell_limits,
    cell_tanh,
    gate_curve,
    gate_sum,
    state_products,
    through_curve,
)
from qconform.reference.conventions.kernels.requantization import Scaled
from qconform.reference.core.arguments import (
    one_or_each,
    require,
    require_axes,
    require_choice,
    require_room,
    require_shape,
)
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.fixed_point import i64
from qconform.reference.tensors.grid import Scale, as_scale
from qconform.reference.tensors.kernels.arguments import as_attribute
from qconform.reference.tensors.kernels.operands import Operand, whole_grid
from qconform.reference.tensors.kernels.weighted import bias_type

StateType = Literal["int8", "int16"]

#: Of the input, output, forget and cell gates.
_FUNCTIONS: tuple[Function, ...] = ("sigmoid", "sigmoid", "sigmoid", "tanh")


def _complete(arguments: Arguments) -> None:
    """Give each gate its scales."""
    require_choice("dtype", arguments["dtype"], get_args(StateType))
    for field in ("w_scale", "r_scale"):
        scales = one_or_each(field, as_scale(field, arguments[field]), 4, "gate")
        arguments[field] = np.broadcast_to(scales, 4).tolist()


def _or_else(field: str, values: Array | None, shape: tuple[int, ...], zero: Array | int) -> Array:
    if values is None:
        return np.full(shape, zero, np.int64)
    require_shape(field, values, shape)
    return i64(values)


def _cell_format(cell_scale: float, cell_clip: float) -> tuple[int, float]:
    """The fraction bits of the cell state, and the steps of its clip."""
    fraction, exponent = math.frexp(as_attribute("cell_scale", cell_scale))
    usable = fraction == 0.5 and -29 <= exponent <= 1
    require(usable, "cell_scale", f"is {cell_scale}; give a power of two from 2^-30 to 1, such as {2**-11}")
    reach = as_attribute("cell_clip", cell_clip) * 2 ** (1 - exponent)
    require(reach == 0 or reach >= 1, "cell_clip", f"is {cell_clip}; give cell_scale or more, or 0 for no clipping")
    return 1 - exponent, reach


@op(
    inputs={"x": "dtype", "w": "int8", "r": "int8", "bias": bias_type, "h0": "dtype", "c0": "int16"},
    complete=_complete,
)
def qlstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    h0: Array | None = None,
    c0: Array | None = None,
    *,
    x_scale: float,
    x_zero_point: int,
    w_scale: Scale,
    r_scale: Scale,
    y_scale: float,
    y_zero_point: int,
    dtype: StateType,
    cell_scale: float = 2**-11,
    cell_clip: float = 0.0,
    rules: Rules,
) -> Outputs:
    """Run an LSTM on integers: real arithmetic, rounded once onto each grid of TFLite's integer format.

    `x` is [time, batch, k], `w` is [4 * hidden, k] and `r` is [4 * hidden, hidden], with the gates in the order
    input, output, forget, cell. The bias counts in `x_scale * w_scale`. `y` is the hidden state after every time step,
    and `c` the last cell state.

    >>> grids = dict(x_scale=1.0, x_zero_point=0, w_scale=1.0, r_scale=1.0, y_scale=1 / 128, y_zero_point=0)
    >>> out = qlstm(x=[[[1]]], w=[[0], [0], [0], [100]], r=[[0]] * 4, dtype="int8", **grids)
    >>> out["c"].item() / 2**11, out["y"].item()  # half-open gates: tanh(0.5) / 2 is 29.6 / 128
    (0.5, 30)
    """
    require_axes("x", x, 3, "[time, batch, k]")
    require_axes("r", r, 2, "[4 * hidden, hidden]")
    batch, size = x.shape[1], r.shape[1]
    require_shape("r", r, (4 * size, size))
    require_shape("w", w, (4 * size, x.shape[2]))
    require_room("w", [*x.shape[:2], 4 * size])
    operand, grid = Operand.of("x", x, x_scale, x_zero_point), whole_grid("y", y_scale, y_zero_point, dtype)
    cell_bits, reach = _cell_format(cell_scale, cell_clip)
    offset = _or_else("bias", bias, (4 * size,), 0)
    require(np.abs(f64(offset)).max() < 2**62, "bias", "is too large to add to; keep it below 2^62")
    hidden, cell = _or_else("h0", h0, (batch, size), grid.zero_point), _or_else("c0", c0, (batch, size), 0)
    recurrent, products, states = f64(r).T, rules[state_products](), []

    def gate(index: int, from_input: Array, from_state: Array) -> Array:
        columns = slice(index * size, (index + 1) * size)
        first = Scaled(from_input[:, columns], operand.scale, f32(w_scale)[index])
        second = Scaled(from_state[:, columns], grid.scale, f32(r_scale)[index])
        return through_curve(_FUNCTIONS[index], rules[gate_sum](first, second, dtype, rules), SUM_BITS, rules)

    gain = np.abs(recurrent) * np.repeat(f64(f32(r_scale)), size) * f64(grid.scale)
    drift, drifts = Drift(gain, cell_bits, grid.scale, rules[gate_curve]), []
    for from_input in i64(f64(operand.steps) @ f64(w).T) + offset:
        from_state = i64((hidden - f64(grid.zero_point)) @ recurrent)
        i, o, f, g = gates = [gate(index, from_input, from_state) for index in range(4)]
        drift.advance(gates, cell)
        cell = i64(np.clip(products.cell(f * cell, i * g, cell_bits), *rules[cell_limits](reach)))
        steps = products.hidden(o * rules[cell_tanh](cell, cell_bits, i, rules), grid.scale)
        hidden = i64(np.clip(steps + f64(grid.zero_point), grid.qmin, grid.qmax))
        states.append(hidden)
        drifts.append(drift.hidden)
    return {
        "y": Expected.exact(np.array(states, dtype), inherited_scale=np.array(drifts)),
        "c": Expected.exact(cell.astype(np.int16), inherited_scale=drift.cell),
    }
