"""Evaluating one op."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qconform.inspection.standard import attention, elementwise, products, quantizers, reductions, windows  # noqa: F401
from qconform.inspection.standard.borrowed import guessed
from qconform.inspection.standard.ops import RULES, NoRule, Op
from qconform.inspection.standard.ranges import Range

_DOMAINS = ("", "com.microsoft")


def evaluate(op: Op, inputs: Sequence[Range | None]) -> list[Range]:
    """The first outputs, or all. Raises `NoRule` for an op whose meaning is not known."""
    if op.type.startswith(("Random", "Bernoulli", "Multinomial")):
        raise NoRule(f"{op.type} is random")
    with np.errstate(all="ignore"):
        found = (RULES.get(op.type, guessed) if op.domain in _DOMAINS else guessed)(op, *inputs)
    outputs = [found] if isinstance(found, Range) else list(found)
    if op.type in ("Shape", "Size") or all(x.sure for x in inputs if x):
        return outputs
    return [replace(y, sure=False) for y in outputs]
