"""Conventions that are formulas. The name of each is its formula, so the name alone says what it predicts.

>>> name = "quantize: y = round(float32(x * (1 / sy))) + zy"
>>> CONVENTIONS[name].name == name, "quantize: y = x ** 2" in CONVENTIONS
(True, False)
"""

import functools
from typing import Any

import numpy as np

from qconform.reference.conventions.codes.rounding import nearest
from qconform.reference.core.arrays import Array
from qconform.reference.core.rules import CONVENTIONS, Convention, Rules
from qconform.reference.families.sites import SITES, VARIABLES, Problem, Site
from qconform.reference.numerics.expressions import (
    FUNCTIONS,
    PRECISIONS,
    SUMS,
    Evaluator,
    Expression,
    parsed,
    text,
    words,
)

_LEGEND = {
    **VARIABLES,
    **{name: meaning for name, (_, meaning) in FUNCTIONS.items()},
    **{name: f"inside {name}(...) each operation rounds to {name}" for name in PRECISIONS},
    **{
        name: f"{name}(p, q, c) adds each term's p * q to c or 0 in turn, "
        + ("tap by tap" if innermost else "channel by channel")
        + ", with a fused multiply-add" * fused
        for name, (fused, innermost) in SUMS.items()
    },
    "fma": "fma(p, q, r) is p * q + r, rounded once",
    "round": "round is to nearest with ties to even, unless another cause names another rule",
}
_OVERFLOWING = {"wrap", "saturate"}

#: The listed conventions that are points of the families, by their formula.
POINTS = {
    "layer: y = round(float32(acc * (sx * sw / sy))) + zy": ["float32-multiplier"],
    "layer: y = round(float32(acc * (sx * sw / sy) + zy))": ["float32-multiplier", "zero-point-before-rounding"],
    "layer: y = round(float32(acc * (sx * sw * (1 / sy)))) + zy": ["float32-multiplier", "multiplier-by-reciprocal"],
    "layer: y = round(float32(acc * (sx * sw) / sy)) + zy": ["requantized-through-float32"],
    "layer: y = round(float32(acc * (sx * sw) * (1 / sy))) + zy": [
        "requantized-through-float32",
        "multiply-by-reciprocal",
    ],
    "layer: y = round(acc * (sx * sw / sy)) + zy": ["float64-multiplier"],
    "layer: m = mantissa(sx * sw / sy, 31); y = round(acc * m) + zy": ["fixed-point-rounded-once"],
    "layer: m = mantissa(sx * sw / sy, 31); y = round(half_up(acc * m, right_shift(m))) + zy": [
        "fixed-point-rounded-twice"
    ],
    "add: y = round(float32(((a - za) * sa + (b - zb) * sb) / sy)) + zy": ["operands-dequantized"],
    "add: y = round(float32(((a - za) * sa + (b - zb) * sb) * (1 / sy))) + zy": [
        "operands-dequantized",
        "multiply-by-reciprocal",
    ],
    "mul: y = round(float32((a - za) * (b - zb) * (sa * sb / sy))) + zy": ["float32-multiplier"],
    "mul: y = round(float32((a - za) * sa * ((b - zb) * sb) / sy)) + zy": ["operands-dequantized"],
    "mean: y = round(float32(acc * (sx / sy / n))) + zy": ["mean-by-float32-multiplier"],
    "rescale: y = round(float32((x - zx) * (sx / sy))) + zy": ["float32-multiplier"],
    "rescale: y = round(float32((x - zx) * sx / sy)) + zy": ["requantized-through-float32"],
    "rescale: m = mantissa(sx / sy, 31); y = round((x - zx) * m) + zy": ["fixed-point-rounded-once"],
    "rescale: m = mantissa(sx / sy, 31); y = round(half_up((x - zx) * m, right_shift(m))) + zy": [
        "fixed-point-rounded-twice"
    ],
    "quantize: y = round(float32(x * (1 / sy))) + zy": ["multiply-by-reciprocal"],
    "quantize: y = round(float32(x / sy + zy))": ["zero-point-before-rounding"],
    "quantize: y = round(x / sy) + zy": ["divided-in-float64"],
}


def applies(expression: Expression, problem: Problem) -> bool:
    """Whether the problem has what the formula needs. One for an integer bias says nothing of a float bias."""
    used = words(expression)
    if problem.terms is None and not used.isdisjoint(SUMS):
        return False
    return "fbias" in used if "fbias" in problem.values else "fbias" not in used


@functools.cache
def formula(site: Site, expression: Expression) -> Convention:
    """The convention by which a site computes this."""

    def form(*arguments: Any) -> Array:
        rules = next(argument for argument in arguments if isinstance(argument, Rules))
        problem = site.problem(*arguments)
        if not applies(expression, problem):
            return np.asarray(site.step.standard(*arguments))
        values = problem.values | problem.places() if "tail" in used else problem.values
        result = Evaluator(values, problem.terms, lambda steps: nearest(steps, rules))(expression)
        return problem.finish(np.broadcast_to(result, problem.shape))

    used = words(expression)
    legend = "; ".join(meaning for word, meaning in _LEGEND.items() if word in used and meaning)
    description = (
        f"The target computes {site.computes} as {text(expression)}. This was fitted to its outputs, and then "
        f"predicted fresh ones. The s are scales and the z zero points; {legend}."
    )
    fault = not used.isdisjoint(_OVERFLOWING)
    advice = "Widen the register that overflows." * fault
    return Convention(f"{site.name}: {text(expression)}", site.step, form, description, fault, False, advice, ())


def is_formula(name: str) -> bool:
    return name.partition(": ")[0] in SITES and ": " in name


def expression_of(name: str) -> Expression | None:
    expression = parsed(name.partition(": ")[2]) if is_formula(name) else None
    return expression if expression and words(expression) <= _LEGEND.keys() else None


def _read(name: str) -> Convention | None:
    expression = expression_of(name)
    return formula(SITES[name.partition(": ")[0]], expression) if expression else None


CONVENTIONS.families.append(_read)
