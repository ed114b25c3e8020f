"""Float ops that treat each element alone. Their extremes lie at the ends of their inputs, or at a turning point."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import helper

from qconform.inspection.standard.borrowed import guessed
from qconform.inspection.standard.ops import Op, rule
from qconform.inspection.standard.ranges import ROUNDOFF, Range, is_real, roundoff
from qconform.reference.core.arrays import Array, f64

#: Libraries fit these functions with polynomials, to a few float32 roundings of 1, or of a larger argument.
APPROXIMATION = 16 * ROUNDOFF


def _erf(x: Array) -> Array:
    """Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series = np.polyval([1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0], t)
    return np.asarray(np.copysign(1 - series * np.exp(-x * x), x))


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _gelu(op: Op, x: Array, bias: Array | float = 0.0) -> Array:
    x = x + bias
    if op.type == "FastGelu" or op.get("approximate") == "tanh":
        return np.asarray(x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2)
    return np.asarray(x * (1 + _erf(x / math.sqrt(2))) / 2)


def _clip(op: Op, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    low, high = op.get("min", -np.inf) if low is None else low, op.get("max", np.inf) if high is None else high
    return np.asarray(np.minimum(np.maximum(x, low), high))


Function = Callable[..., Array]
#: These round once, or not at all.
_BASIC: dict[str, Function] = {
    "Add": lambda op, a, b: a + b,
    "Sub": lambda op, a, b: a - b,
    "Mul": lambda op, a, b: a * b,
    "Neg": lambda op, x: -x,
    "Abs": lambda op, x: np.abs(x),
    "Relu": lambda op, x: np.maximum(x, 0),
    "Clip": _clip,
    "LeakyRelu": lambda op, x: np.where(x < 0, x * op.get("alpha", 0.01), x),
    "PRelu": lambda op, x, slope: np.where(x < 0, x * slope, x),
}
#: These err by a share of their value.
_RELATIVE: dict[str, Function] = {
    "Div": lambda op, a, b: a / b,
    "Reciprocal": lambda op, x: 1 / x,
    "Sqrt": lambda op, x: np.sqrt(x),
    "Pow": lambda op, x, power: x**power,
    "Exp": lambda op, x: np.exp(x),
}
#: These also err by a share of 1.
_BOUNDED: dict[str, Function] = {
    "Sigmoid": lambda op, x: _sigmoid(x),
    "Tanh": lambda op, x: np.tanh(x),
    "Erf": lambda op, x: _erf(x),
    "Log": lambda op, x: np.log(x),
    "Sin": lambda op, x: np.sin(x),
    "Cos": lambda op, x: np.cos(x),
    "Softplus": lambda op, x: np.logaddexp(x, 0),
    "Elu": lambda op, x: np.where(x < 0, op.get("alpha", 1.0) * np.expm1(x), x),
    "HardSigmoid": lambda op, x: np.clip(x * op.get("alpha", 0.2) + op.get("beta", 0.5), 0, 1),
}
#: These multiply their input by one of those, and turn at the given point.
_GATED: dict[str, tuple[Function, float]] = {
    **dict.fromkeys(["Gelu", "FastGelu", "BiasGelu"], (_gelu, -0.7518)),
    "HardSwish": (lambda op, x: x * np.clip(x / 6 + 0.5, 0, 1), -1.5),
    "QuickGelu": (lambda op, x: x * _sigmoid(x * op.get("alpha", 1.702)), -0.7511),
}
_FUNCTIONS = _BASIC | _RELATIVE | _BOUNDED | {name: function for name, (function, _) in _GATED.items()}
_TURNS = dict.fromkeys(["Abs", "Pow", "LeakyRelu", "PRelu"], 0.0) | {name: turn for name, (_, turn) in _GATED.items()}


@rule(*_FUNCTIONS)
def _elementwise(op: Op, *inputs: Range | None) -> Range | Sequence[Range]:
    x = inputs[0]
    assert x is not None
    if not is_real(x.dtype):
        return guessed(op, *inputs)
    function, centres = _FUNCTIONS[op.type], [given and f64(given.centre) for given in inputs]
    ends = [given.ends() if given else () for given in inputs]
    if ends[0] and op.type in _TURNS:
        ends[0] = (*ends[0], np.clip(_TURNS[op.type], *ends[0]))
    corners = itertools.product(*(own or [centre] for own, centre in zip(ends, centres, strict=True)))
    y, others = function(op, *centres), [function(op, *corner) for corner in corners] if any(ends) else []
    if op.type in ("Div", "Reciprocal") and ends[-1]:
        others.append(np.where((ends[-1][0] <= 0) & (ends[-1][1] >= 0), np.nan, y))
    return Range.spanning(y, others, _error(op, f64(x.centre), y, x.dtype.itemsize), op.result_type(x))


def _error(op: Op, x: Array, y: Array, size: int) -> Array | float:
    if op.type in _BASIC:
        return 0.0
    share = APPROXIMATION if size > 2 else 2 * roundoff(np.dtype(np.float16))
    floor = np.abs(x) if op.type in _GATED else float(op.type in _BOUNDED)
    return np.asarray(np.nan_to_num(share * (np.abs(y) + floor), posinf=0))


@rule("Cast", "CastLike")
def _cast(op: Op, x: Range, like: Range | None = None) -> Range | Sequence[Range]:
    dtype = like.dtype if like else helper.tensor_dtype_to_np_dtype(op.get("to"))
    if not is_real(dtype) or dtype.itemsize == 1:
        return guessed(op, *filter(None, (x, like)))
    ends = x.ends()
    y = Range.between(x.centre, ends[0], ends[1], dtype) if ends else Range.exact(x.centre.astype(dtype))
    is_kept = not ends and np.array_equal(f64(y.centre), f64(x.centre))
    return Range(y.centre, y.low, y.high, rounded=not is_kept)
