"""One time step of an LSTM whose gates and states are integers. Codes are int64 arrays."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from qconform.reference.conventions.requantization import Scaled
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.exact import exact_steps
from qconform.reference.numerics.fixed_functions import saturated
from qconform.reference.numerics.fixed_point import i64
from qconform.reference.numerics.rational import exact_total, rational
from qconform.reference.numerics.real import settled_steps
from qconform.reference.tensors.activation import Activation

#: The fraction bits of a gate's 16-bit code, before its function and after it.
SUM_BITS, GATE_BITS = 12, 15

Function = Literal["sigmoid", "tanh"]
Curve = Callable[[Function, int], Array]

_EVERY_CODE = i64(np.arange(-(2**15), 2**15))


@Step
def gate_sum(from_input: Scaled, from_state: Scaled, dtype: str, rules: Rules) -> Array:
    terms = ((i64(part.sums), rational(part.scale) * 2**SUM_BITS) for part in (from_input, from_state))
    return saturated(np.rint(exact_total(*terms)), 16)


@Step
@functools.cache
def gate_curve(function: Function, fraction_bits: int) -> Array:
    """The function's code for each 16-bit code in turn."""
    steps = settled_steps(Activation(function).terms, [_EVERY_CODE / 2**fraction_bits], f64(2.0**-GATE_BITS))
    return saturated(np.rint(steps), 16)


def through_curve(function: Function, codes: Array, fraction_bits: int, rules: Rules) -> Array:
    return i64(rules[gate_curve](function, fraction_bits)[codes + 2**15])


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
