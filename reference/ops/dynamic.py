"""Layers with int8 weights that quantize their float input on the fly, as ONNX DynamicQuantizeLinear defines.

`reduce_range` asks for a 7-bit input or an 8-bit one. Left out, it means 8 bits here, and a target runs its layer
as it comes.
"""

from collections.abc import Mapping

import numpy as np

from qconform.reference.blocks.dynamic_product import Product, Weights, dynamic_product, misfit
from qconform.reference.blocks.lstm_cell import advance
from qconform.reference.core.arguments import as_finite, one_or_each, require, require_axes, require_room, require_shape
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import op
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.bounded import Bounded
from qconform.reference.numerics.floats import gamma
from qconform.reference.tensors.grid import Scale, ZeroPoint, as_scale, as_zero_point

_EITHER_CODE = "an input within float noise of a tie may get either code"


@op(inputs={"x": "float32", "w": "int8", "bias": "float32"})
def dynamic_linear(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    w_scale: Scale,
    w_zero_point: ZeroPoint = 0,
    reduce_range: bool | None = None,
    relu: bool = False,
    rules: Rules,
    observed: Mapping[str, Array] | None,
) -> Outputs:
    """Quantize x over its own range, multiply exactly by the int8 weights, rescale, and add a float bias.

    `x` is [..., k] and `w` is [out, k].

    >>> dynamic_linear(x=[[255, 1.25]], w=[[1, 2], [0, -4]], bias=[0.25, 0], w_scale=0.5).tolist()
    [[128.75, -2.0]]
    """
    require(x.ndim >= 2 and x.size, "x", f"has shape {list(x.shape)}; give [..., k], with one row or more")
    require_axes("w", w, 2, "[out, k]")
    require_room("w", [*x.shape[:-1], len(w)])
    weights = _weights("w", w, (len(w), x.shape[-1]), w_scale, w_zero_point)
    offset = _floats("bias", bias, (len(w),))
    product = dynamic_product(as_finite("x", x).reshape(1, -1, x.shape[-1]), weights, reduce_range, rules)

    floor = 0.0 if relu else -np.inf
    y = np.maximum(product.value[0] + offset, floor)
    inherited = product.error[0] + gamma(2) * np.abs(offset)
    if observed is not None:
        seen = observed["y"].reshape(y.shape)
        for (_, row), values in product.choices.items():
            right = np.maximum(values + offset, floor)
            y[row] = right[misfit(right, inherited[row], seen[row]).argmin()]
    shape = (*x.shape[:-1], len(w))
    basis = f"10 float32 roundings of the product and 2 of the bias; {_EITHER_CODE}"
    value, bound = f32(y).reshape(shape), (inherited + gamma(2) * np.abs(y - offset)).reshape(shape)
    due = Expected.within(value, bound, basis, inherited_scale=product.inherited_scale[0].reshape(shape))
    # A convention can leave no usable scale. A kernel that clamps its output turns the NaN into the lower limit.
    return {"y": due.or_else(np.where(np.isnan(value), f32(floor), value))}


@op(inputs={"x": "float32", "w": "int8", "r": "int8", "bias": "float32", "h0": "float32", "c0": "float32"})
def dynamic_lstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    h0: Array | None = None,
    c0: Array | None = None,
    *,
    w_scale: Scale,
    r_scale: Scale,
    reduce_range: bool | None = None,
    rules: Rules,
    observed: Mapping[str, Array] | None,
) -> Outputs:
    """Run ONNX's LSTM, with a `dynamic_linear` for the input at each time and one for the hidden state.

    `x` is [time, batch, k], `w` is [4 * hidden, k] and `r` is [4 * hidden, hidden], with the gates in the order
    input, output, forget, cell. `y` is the hidden state after every time step, and `c` the last cell state.

    >>> out = dynamic_lstm(x=[[[1.0]]], w=[[0], [0], [0], [100]], r=[[0]] * 4, w_scale=1.0, r_scale=1.0)
    >>> out["c"].tolist(), round(out["y"].item(), 4)  # half-open gates: tanh(0.5) / 2
    ([[0.5]], 0.2311)
    """
    require_axes("x", x, 3, "[time, batch, k]")
    require_axes("r", r, 2, "[4 * hidden, hidden]")
    batch, size = x.shape[1], r.shape[1]
    recurrent = _weights("r", r, (4 * size, size), r_scale)
    weights = _weights("w", w, (4 * size, x.shape[2]), w_scale)
    require_room("w", [*x.shape[:2], 4 * size])
    offset = _floats("bias", bias, (4 * size,))
    hidden = f32(_floats("h0", h0, (batch, size)))
    cell = Bounded.exact(_floats("c0", c0, (batch, size)))

    from_input = dynamic_product(as_finite("x", x), weights, reduce_range, rules)
    seen = None if observed is None else observed.get("y")
    states, moved = [], 0.0
    for time in range(len(x)):
        from_state = dynamic_product(hidden[None], recurrent, reduce_range, rules)
        # A tanh's slope is at most 1, and a sigmoid's 1/4. The forget gate multiplies the cell, the others at most 1.
        moved += (from_input.inherited_scale[time] + from_state.inherited_scale[0]).max() * (
            1 + (2 + np.abs(cell.value).max()) / 4
        )
        state, cell = _next_state(from_input, time, from_state, offset, cell, None if seen is None else seen[time])
        states.append(state)
        hidden = f32(state.value if seen is None else seen[time])

    y, error = np.stack([state.value for state in states]), np.stack([state.error for state in states])
    basis = f"the float32 error of the gates, carried through time from the target's own state; {_EITHER_CODE}"
    return {
        "y": Expected.within(f32(y), error, basis, inherited_scale=moved),
        "c": Expected.within(f32(cell.value), cell.error, basis, inherited_scale=moved),
    }


def _next_state(
    from_input: Product, time: int, from_state: Product, offset: Array, cell: Bounded, seen: Array | None
) -> tuple[Bounded, Bounded]:
    """The next hidden and cell state. Of a row's right values, the one nearest the target's is taken."""
    inherited = from_input.error[time] + from_state.error[0]

    def gates(first: Array, second: Array, error: Array) -> Bounded:
        return Bounded(first + second + offset, error + gamma(2) * (np.abs(first) + np.abs(second) + np.abs(offset)))

    hidden, after = advance(gates(from_input.value[time], from_state.value[0], inherited), cell)
    if seen is None:
        return hidden, after
    for row in {row for at, row in from_input.choices if at == time} | {row for _, row in from_state.choices}:
        first, second = from_input.right_values(time, row), from_state.right_values(0, row)
        pairs = gates(np.repeat(first, len(second), axis=0), np.tile(second, (len(first), 1)), inherited[row])
        hiddens, cells = advance(pairs, Bounded(cell.value[row], cell.error[row]))
        misfits = misfit(hiddens.value, hiddens.error, seen[row])
        best = misfits.argmin()
        hidden.value[row], hidden.error[row] = hiddens.value[best], hiddens.error[best]
        # A closed output gate can hide which codes the target chose, and the cell state must allow for them all.
        reach = np.abs(cells.value - cells.value[best]) + cells.error
        after.value[row], after.error[row] = cells.value[best], reach[misfits <= max(misfits[best], 1)].max(axis=0)
    return hidden, after


def _weights(name: str, codes: Array, shape: tuple[int, int], scale: Scale, zero_point: ZeroPoint = 0) -> Weights:
    require_shape(name, codes, shape)

    def per_row(field: str, values: Array) -> Array:
        return np.broadcast_to(one_or_each(field, values, len(codes), f"row of {name}"), len(codes))

    scales = per_row(f"{name}_scale", as_scale(f"{name}_scale", scale))
    return Weights(codes, scales, per_row("w_zero_point", as_zero_point("w_zero_point", zero_point, -128, 127)))


def _floats(name: str, values: Array | None, shape: tuple[int, ...]) -> Array:
    """An optional input, which is zero where it is left out."""
    if values is None:
        return np.zeros(shape)
    require_shape(name, values, shape)
    return f64(as_finite(name, values))
