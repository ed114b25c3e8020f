"""The variables of the formulas, and the shape of a family."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from qconform.reference.numerics.expressions import Expression, call, variables

acc, dot, wsum, bias, fbias, n = variables("acc dot wsum bias fbias n")
x, w, a, b, qmin, qmax = variables("x w a b qmin qmax")
sx, sw, sa, sb, sy = variables("sx sw sa sb sy")
zx, za, zb, zy = variables("zx za zb zy")

_REMEMBERED = 20_000

#: By site, the number of steps that the definition rounds.
EXACT = {
    "layer": acc * (sx * sw) / sy,
    "layer with a float bias": (dot * (sx * sw) + fbias) / sy,
    "add": ((a - za) * sa + (b - zb) * sb) / sy,
    "mul": (a - za) * (b - zb) * (sa * sb) / sy,
    "mean": acc * sx / (sy * n),
    "rescale": (x - zx) * sx / sy,
    "quantize": x / sy,
}


class Candidate(NamedTuple):
    """The code is `steps`, rounded by a rule that is fitted with it, plus `after`."""

    steps: Expression
    after: Expression

    def rounded(self, function: str = "round") -> Expression:
        return call(function, self.steps) + self.after


@dataclass(frozen=True)
class Family:
    """One formula for each choice of a value on every axis. The first values are the most usual."""

    axes: Sequence[Sequence[Any]]
    formula: Callable[..., Candidate]

    @functools.cached_property
    def build(self) -> Callable[..., Candidate]:
        return functools.lru_cache(_REMEMBERED)(self.formula)
