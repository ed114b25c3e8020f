"""Holding a layer of another format against the ONNX op that means the same."""

import numpy as np

from qconform.adapters.inspection.records import Formula, Tensor
from qconform.inspection.standard.evaluate import evaluate
from qconform.inspection.standard.holding import Held, hold
from qconform.inspection.standard.ops import NoRule, Op
from qconform.inspection.standard.ranges import Range
from qconform.reference.core.arrays import f32, f64
from qconform.reference.core.registry import ROUNDED_TWICE


def _is_on_grid(tensor: Tensor) -> bool:
    """Indices and shapes have the plain 1 for a scale."""
    return tensor.values.dtype.kind in "iu" and isinstance(tensor.scale, np.ndarray)


def _real(tensor: Tensor) -> Range:
    if not _is_on_grid(tensor):
        return Range.exact(tensor.values)
    return Range.exact(f32((f64(tensor.values) - tensor.zero_point) * f64(tensor.scale)), rounded=True)


def hold_formula(formula: Formula) -> Held:
    """An integer kernel may round twice, so a value within a quarter of a step of a tie may get either code."""
    y, inputs = formula.y, [_real(given) if given else None for given in formula.inputs]
    if inputs[0] and np.any(formula.doubt):
        inputs[0] = Range.around(f64(inputs[0].centre), formula.doubt, inputs[0].dtype)
    names = [f"x{index}" if given else "" for index, given in enumerate(inputs)]
    try:
        real = evaluate(Op("", formula.op, names, ["y"], formula.attributes), inputs)[0]
    except NoRule as reason:
        return Held("not_run", message=str(reason))
    lowest, highest = (
        default if end is None else end for end, default in zip(formula.limits, (-np.inf, np.inf), strict=True)
    )
    with np.errstate(all="ignore"):
        shape = y.values.shape if real.centre.size == y.values.size else real.centre.shape
        ends = (f64(real.centre), *(real.ends() or [f64(real.centre)] * 2))
        centre, low, high = (np.clip(end, lowest, highest).reshape(shape) for end in ends)
        if _is_on_grid(y):
            limits = np.iinfo(y.values.dtype)
            steps = centre / y.scale, low / y.scale - ROUNDED_TWICE, high / y.scale + ROUNDED_TWICE
            undefined = (0, -np.inf, np.inf)
            centre, low, high = (
                np.clip(np.rint(np.where(np.isnan(end), nan, end)) + y.zero_point, limits.min, limits.max)
                for end, nan in zip(steps, undefined, strict=True)
            )
        expected = Range.between(centre, low, high, y.values.dtype)
    return hold(Range(expected.centre, expected.low, expected.high, expected.rounded, real.sure), y.values)
