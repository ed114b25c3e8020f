"""Whether legitimate conventions do more to a case than they can excuse. docs/ground-truth.md has the rule."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qconform.judge.beyond import NARROW_ROUNDINGS
from qconform.judge.search import Choice, Observation, is_faulty
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.compare import allowance, distance
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import Arguments
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.floats import SMALLEST_NORMAL
from qconform.reference.tensors.formats import REAL_FORMATS

#: A kernel rounds to whole steps at most three times: two operands and their sum. With the ground truth's own rounding,
#: that is four half steps.
_MOST_STEPS = 2
#: A float that lies on no grid is measured on the int8 grid that just holds its tensor.
_LARGEST_CODE = 127


def is_gross(observation: Observation, choice: Choice) -> bool:
    """Whether these conventions, which reproduce the outputs, are legitimate and yet a fault on this case.

    Those that redefine the op say what is due, and the roundings and guards among them are measured from there. Not
    even another definition may wipe out a fake-quantized tensor.
    """
    if is_faulty(choice):
        return False
    redefining, truth = frozenset(convention for convention in choice if convention.redefines), observation.truth
    on_grids = {name: expected for name, expected in truth.items() if expected.scale is not None}
    with np.errstate(all="ignore"):
        if any(signal.is_wiped_out() for signal in _signals(on_grids, observation)):
            return True
        if redefining == choice:
            return False
        due = observation.under(Rules(redefining)) if redefining else truth
        return any(signal.is_far() or signal.is_wiped_out() for signal in _signals(due, observation))


@dataclass(frozen=True)
class _Signal:
    """One output, with one row a batch. `due` is NaN where it has no finite, defined value."""

    due: Array
    actual: Array
    #: How far rounding can move each element.
    reach: Array

    def is_far(self) -> bool:
        return bool(((distance(self.due, self.actual) > self.reach) & ~np.isnan(self.due)).any())

    def is_wiped_out(self) -> bool:
        """Whether a batch has become a constant, although its values lie further apart than rounding reaches."""
        return any(
            np.ptp(actual[kept]) == 0 and np.ptp(due[kept]) > reach[kept].max()
            for due, actual, reach in zip(self.due, self.actual, self.reach, strict=True)
            if (kept := ~np.isnan(due)).any()
        )


def _signals(outputs: Outputs, observation: Observation) -> Iterator[_Signal]:
    arguments, tolerance = observation.prepared.arguments, observation.prepared.case.tolerance
    for name, expected in outputs.items():
        actual = observation.actual.get(name)
        if actual is None or actual.shape != expected.value.shape or not _is_measured(name, expected, arguments):
            continue
        due, is_scale = f64(expected.value), name.endswith("_scale") or name == "scale"
        # A scale too small to divide by is just what a guard is for.
        defined = np.isfinite(due) & (due >= SMALLEST_NORMAL if is_scale else True)
        due = np.where(defined if expected.unjudged is None else defined & ~expected.unjudged, due, np.nan)
        if is_scale:  # one that is too large rounds by half of itself, and one that is too small clips
            reach = due * np.where(actual > due, 2 * _MOST_STEPS - 1, _MOST_STEPS / _LARGEST_CODE)
            if expected.scale is not None:  # one of a coarse type moves by whole places
                reach = np.maximum(reach, 2 * f64(expected.scale))
        else:
            reach = _MOST_STEPS * _step(expected, due) + _narrow_noise(expected, arguments)
        reach = reach + allowance(expected, tolerance) + SMALLEST_NORMAL
        rows = len(due) if expected.along else 1
        yield _Signal(*(np.broadcast_to(part, due.shape).reshape(rows, -1) for part in (due, f64(actual), reach)))


def _is_measured(name: str, expected: Expected, arguments: Arguments) -> bool:
    """One flipped tie can switch a gradient off, and a training run follows its gradients. A zero point follows its
    scale, which is measured in its place."""
    is_gradient = name.startswith("d") and name[1:] in arguments
    follows = is_gradient or expected.featured or name.endswith("zero_point")
    return expected.value.size > 0 and not follows


def _step(expected: Expected, due: Array) -> Array:
    if expected.one_step is not None:
        return f64(np.maximum(np.abs(expected.one_step), expected.inherited_scale))
    return f64(np.maximum(expected.inherited_scale, np.abs(np.nan_to_num(due)).max() / _LARGEST_CODE))


def _narrow_noise(expected: Expected, arguments: Arguments) -> float:
    """The steps that arithmetic in float16 or bfloat16 can cost, where the case itself asks for that type."""
    if "float_dtype" not in arguments or expected.value.dtype.kind not in "iu":
        return 0.0
    roundoff = REAL_FORMATS[arguments["float_dtype"]].precision.unit_roundoff
    span = arguments["qmax"] - arguments["qmin"] if "qmax" in arguments else np.ptp(f64(expected.value))
    return float(NARROW_ROUNDINGS * roundoff * span)
