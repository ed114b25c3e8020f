"""Real functions, rounded exactly: in float64, and again in high precision where that leaves a tie in doubt."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qconform.reference.core.arrays import Array, f64

#: A formula raises e to no lower power. What it would give is too small for any grid, so only its sign counts.
LOWEST_EXPONENT = -300.0
#: Enough to hold 1 + exp(LOWEST_EXPONENT), and any product of a few float32 values, without rounding it away.
_BITS = 640
#: Far more than the relative error of a formula in float64.
_DOUBT = 2.0**-40


class Reals(NamedTuple):
    """The functions that a formula may call, on arrays of one precision."""

    number: Callable[[Any], Any]
    exp: Callable[[Any], Any]
    log1p: Callable[[Any], Any]
    sqrt: Callable[[Any], Any]
    erfc: Callable[[Any], Any]
    pi: Any


def _erfc(x: Array) -> Array:
    """NumPy has none. A quantized tensor holds few different values, so each is worked out once."""
    values, places = np.unique(x, return_inverse=True)
    return f64(f64(list(map(math.erfc, values)))[places]).reshape(np.shape(x))


FLOAT64 = Reals(f64, np.exp, np.log1p, np.sqrt, _erfc, math.pi)

#: A value as the sum of two terms. The first is exact in float64. The second may be tiny, and keeps its digits.
Terms = tuple[Any, Any]
#: Takes `Reals` and then arrays. Each index along their first axis is a problem of its own.
Formula = Callable[..., Terms]


@functools.cache
def _high_precision() -> Reals:
    import mpmath  # few cases come here, and the import is slow

    context = mpmath.MPContext()
    context.prec = _BITS
    functions = context.mpf, context.exp, context.log1p, context.sqrt, context.erfc
    return Reals._make([*(np.frompyfunc(function, 1, 1) for function in functions), +context.pi])


def settled_steps(formula: Formula, arguments: list[Array], divisor: Array) -> Array:
    """The formula's value over a float32 `divisor`, as floats on the same side of every tie as the real number is.

    >>> settled_steps(lambda reals, x: (2.5, reals.exp(x)), [f64([-200])], f64(1)).tolist()
    [2.75]
    >>> settled_steps(lambda reals, x: (0, reals.sqrt(x)), [f64([6.25])], f64(1)).tolist()
    [2.5]
    """
    scale = float(divisor)
    exact, rest = formula(FLOAT64, *map(f64, arguments))
    steps = f64((exact + rest) / scale)
    tie = np.floor(steps) + 0.5
    excess = exact - tie * scale + rest
    doubtful = np.unique(np.nonzero(np.abs(excess) < _DOUBT * np.abs(rest))[0])
    if doubtful.size:
        problems = np.hstack([f64(values[doubtful]).reshape(doubtful.size, -1) for values in arguments])
        _, first, places = np.unique(problems, axis=0, return_index=True, return_inverse=True)
        reals, distinct = _high_precision(), doubtful[first]
        exact, rest = formula(reals, *(reals.number(f64(values[distinct])) for values in arguments))
        precise = exact - reals.number(tie[distinct]) * scale + rest
        excess[doubtful] = (f64(precise > 0) - f64(precise < 0))[places.ravel()]
    return np.where(np.abs(steps - tie) < 0.25, tie + 0.25 * np.sign(excess), steps)
