"""The activation functions, each as a formula that runs in any precision."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from qconform.reference.core.arrays import Array
from qconform.reference.numerics.real import LOWEST_EXPONENT, Reals, Terms
from qconform.reference.tensors.kernels.operands import Operand

FunctionName = Literal[
    "sigmoid", "tanh", "hard_swish", "hard_sigmoid", "gelu", "leaky_relu", "prelu", "elu", "exp", "rsqrt"
]
Approximation = Literal["none", "tanh"]

#: Beyond this, the tail of the normal distribution is about exp(LOWEST_EXPONENT).
_NORMAL_TAIL = 24


@dataclass(frozen=True)
class Activation:
    """A function and its attributes, which are float32 values."""

    name: FunctionName
    alpha: float | None = None
    beta: float = 0.5
    approximate: Approximation = "none"
    #: Of a leaky ReLU or a PReLU, which have no formula: they only multiply.
    slope: Operand | None = None

    def terms(self, reals: Reals, x: Array) -> Terms:
        return _FORMULAS[self.name](self, reals, x)


def _decay(reals: Reals, exponent: Array) -> Array:
    return np.asarray(reals.exp(np.maximum(exponent, LOWEST_EXPONENT)))


def _gap_of_sigmoid(reals: Reals, x: Array) -> Array:
    """How far sigmoid(x) is from the nearer of 0 and 1."""
    small = _decay(reals, -np.abs(x))
    return np.asarray(small / (1 + small))


def _sigmoid(function: Activation, reals: Reals, x: Array) -> Terms:
    return np.where(x > 0, 1, 0), np.where(x > 0, -1, 1) * _gap_of_sigmoid(reals, x)


def _tanh(function: Activation, reals: Reals, x: Array) -> Terms:
    side = np.where(x > 0, 1, -1)
    return side, -2 * side * _gap_of_sigmoid(reals, 2 * x)


def _hard_swish(function: Activation, reals: Reals, x: Array) -> Terms:
    return np.where(x >= 3, x, 0), np.where(np.abs(x) < 3, x * (x + 3) / 6, 0)


def _hard_sigmoid(function: Activation, reals: Reals, x: Array) -> Terms:
    rise, beta = x / 6 if function.alpha is None else x * function.alpha, reals.number(function.beta)
    return function.beta, np.minimum(np.maximum(rise, -beta), 1 - beta)


def _gelu(function: Activation, reals: Reals, x: Array) -> Terms:
    size = np.abs(x)
    if function.approximate == "tanh":
        tail = _gap_of_sigmoid(reals, (size + size**3 * 44715 / 10**6) * reals.sqrt(8 / reals.pi))
    else:
        tail = reals.erfc(np.minimum(size, _NORMAL_TAIL) / reals.sqrt(2)) / 2
    return np.maximum(x, 0), -size * tail


def _elu(function: Activation, reals: Reals, x: Array) -> Terms:
    alpha = np.where(x < 0, function.alpha or 0.0, 0.0)
    return np.maximum(x, 0) - alpha, alpha * _decay(reals, -np.abs(x))


_FORMULAS: dict[FunctionName, Callable[[Activation, Reals, Array], Terms]] = {
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "hard_swish": _hard_swish,
    "hard_sigmoid": _hard_sigmoid,
    "gelu": _gelu,
    "elu": _elu,
    "exp": lambda function, reals, x: (0, reals.exp(x)),
    "rsqrt": lambda function, reals, x: (0, 1 / reals.sqrt(x)),
}
