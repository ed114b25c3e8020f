"""One time step of an LSTM whose gates and states are integers. Codes are int64 arrays."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from qconform.reference.conventions.kernels.requantization import Cast, Scaled
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.exact import exact_steps
from qconform.reference.numerics.fixed_functions import logistic, rounding_shift, saturated, tanh, times_real
from qconform.reference.numerics.fixed_point import i64, shifted, short_multiplier
from qconform.reference.numerics.rational import exact_total, rational
from qconform.reference.numerics.real import settled_steps
from qconform.reference.numerics.tables import TABLE_UNIT, table_logistic, table_tanh
from qconform.reference.tensors.kernels.activation import Activation

#: The fraction bits of a gate's 16-bit code, before its function and after it.
SUM_BITS, GATE_BITS = 12, 15

Function = Literal["sigmoid", "tanh"]
Curve = Callable[[Function, int], Array]

_EVERY_CODE = i64(np.arange(-(2**15), 2**15))
_COARSER_CELL = "Give the cell a scale of 2^-15 or more, as by calibrating on data that takes it past 0.5."
_KEEP_PARTS_SMALL = "Train with weights so small that neither part of a gate passes 8."


@Step
def gate_sum(from_input: Scaled, from_state: Scaled, dtype: str, rules: Rules) -> Array:
    terms = ((i64(part.sums), rational(part.scale) * 2**SUM_BITS) for part in (from_input, from_state))
    return saturated(np.rint(exact_total(*terms)), 16)


@gate_sum.convention("gate-parts-rounded-apart")
def _rounded_apart(from_input: Scaled, from_state: Scaled, dtype: str, rules: Rules) -> Array:
    """The input's part of a gate and the state's part are each brought to the gate's grid by a fixed-point product,
    and then added. It rounds twice for int8, and has a multiplier of 15 bits for int16."""

    def on_gate_grid(part: Scaled) -> Array:
        factor = rules[gate_multiplier](part)
        if dtype == "int8":
            return times_real(part.whole, factor)
        short, exponent = short_multiplier(factor)
        return i64(np.floor(shifted(i64(part.sums) * short, 15 - exponent) + 0.5))

    return saturated(rules[parts_added](on_gate_grid(from_input), on_gate_grid(from_state)), 16)


@Step
def gate_multiplier(part: Scaled) -> Array:
    return f64(part.scale * 2**SUM_BITS)


@gate_multiplier.convention("gate-multipliers-in-float32")
def _in_float32(part: Scaled) -> Array:
    """The product of a gate's two scales is rounded to float32, although the multiplier has room for more digits."""
    return f64(f32(gate_multiplier.standard(part)))


@Step
def parts_added(from_input: Array, from_state: Array) -> Array:
    return i64(from_input + from_state)


@parts_added.convention("input-part-of-gate-saturates", fault=True, advice=_KEEP_PARTS_SMALL)
def _first_saturates(from_input: Array, from_state: Array) -> Array:
    """The input's part of a gate is clipped to -8..8 before the state's is added, so where the two cancel the gate is
    wrong."""
    return i64(saturated(from_input, 16) + from_state)


@parts_added.convention("both-parts-of-gate-saturate", fault=True, advice=_KEEP_PARTS_SMALL)
def _both_saturate(from_input: Array, from_state: Array) -> Array:
    """The input's part of a gate and the state's are each clipped to -8..8 before they are added, so where the two
    cancel the gate is wrong."""
    return i64(saturated(from_input, 16) + saturated(from_state, 16))


@Step
@functools.cache
def gate_curve(function: Function, fraction_bits: int) -> Array:
    """The function's code for each 16-bit code in turn."""
    steps = settled_steps(Activation(function).terms, [_EVERY_CODE / 2**fraction_bits], f64(2.0**-GATE_BITS))
    return saturated(np.rint(steps), 16)


@gate_curve.convention("gates-by-16-bit-polynomials", redefines=True)
@functools.cache
def _polynomials(function: Function, fraction_bits: int) -> Array:
    """Sigmoid and tanh come from gemmlowp's polynomial for exp and Newton's division, all in 16 bits."""
    codes = rounding_shift(_EVERY_CODE, max(fraction_bits - 15, 0))
    return (logistic if function == "sigmoid" else tanh)(codes, max(15 - fraction_bits, 0), bits=16)


@gate_curve.convention("gates-by-interpolated-table", redefines=True)
@functools.cache
def _table(function: Function, fraction_bits: int) -> Array:
    """Sigmoid and tanh are interpolated in one table of 256 values of the sigmoid."""
    places = i64(np.floor(_EVERY_CODE * (TABLE_UNIT / 2**fraction_bits) + 0.5))
    return (table_logistic if function == "sigmoid" else table_tanh)(places)


def through_curve(function: Function, codes: Array, fraction_bits: int, rules: Rules) -> Array:
    return i64(rules[gate_curve](function, fraction_bits)[codes + 2**15])


@Step
def cell_tanh(cell: Array, cell_bits: int, input_gate: Array, rules: Rules) -> Array:
    return through_curve("tanh", cell, cell_bits, rules)


@cell_tanh.convention("tanh-of-fine-cell-skipped", fault=True, advice=_COARSER_CELL)
def _skipped(cell: Array, cell_bits: int, input_gate: Array, rules: Rules) -> Array:
    """A cell with a scale below 2^-15 gets no tanh, and the buffer for it still holds the input gate. So the hidden
    state is the output gate times the input gate."""
    return input_gate if cell_bits > GATE_BITS else cell_tanh.standard(cell, cell_bits, input_gate, rules)


class StateProducts(NamedTuple):
    """How products of gates are brought onto the grids of the two states."""

    #: Of the forget gate times the cell, the input gate times the cell gate, and the cell's fraction bits.
    cell: Callable[[Array, Array, int], Array]
    #: Of the output gate times the tanh of the cell, and the hidden state's scale.
    hidden: Callable[[Array, Array], Array]


@Step
def state_products() -> StateProducts:
    return StateProducts(
        lambda kept, added, bits: np.rint(kept / 2**GATE_BITS + added / 2 ** (2 * GATE_BITS - bits)),
        lambda product, scale: np.rint(exact_steps(product, f64(4.0**-GATE_BITS), scale)),
    )


def _hidden_in_fixed_point(product: Array, scale: Array, cast: Cast) -> Array:
    return times_real(product, f64(cast(4.0**-GATE_BITS / f64(scale))))


@state_products.convention("cell-products-shifted-apart")
def _shifted_apart() -> StateProducts:
    """What the cell keeps and what it gains are each shifted to its grid, with ties away from zero, cut to 16 bits and
    then added. The hidden state takes a fixed-point product that rounds twice, by a float32 ratio of the scales."""

    def cell(kept: Array, added: Array, bits: int) -> Array:
        return i64(rounding_shift(kept, GATE_BITS) + rounding_shift(added, 2 * GATE_BITS - bits).astype(np.int16))

    return StateProducts(cell, functools.partial(_hidden_in_fixed_point, cast=f32))


@state_products.convention("cell-products-multiplied-apart")
def _multiplied_apart() -> StateProducts:
    """What the cell keeps, what it gains and the hidden state each take a fixed-point product that rounds twice."""

    def cell(kept: Array, added: Array, bits: int) -> Array:
        gained = saturated(times_real(added, f64(2.0 ** (bits - 2 * GATE_BITS))), 16)
        return i64(times_real(kept, f64(2.0**-GATE_BITS)) + gained)

    return StateProducts(cell, functools.partial(_hidden_in_fixed_point, cast=f64))


@Step
def cell_limits(reach: float) -> tuple[int, int]:
    """The cell's lowest and highest code, given how many steps `cell_clip` is, or 0."""
    return (-int(reach), int(reach)) if 0 < reach < 2**15 else (-(2**15), 2**15 - 1)


@cell_limits.convention("cell-clip-held-in-16-bits")
def _held_in_16_bits(reach: float) -> tuple[int, int]:
    """A clip beyond the cell's range is cut to its highest code and applied on both sides, so the lowest is lost."""
    return cell_limits.standard(min(reach, 2**15 - 1))
