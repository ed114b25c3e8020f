"""Holding a layer of another format against the ONNX op that means the same."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qconform.adapters.inspection.records import Formula, Tensor
from qconform.inspection.standard.evaluate import evaluate
from qconform.inspection.standard.holding import Held, hold
from qconform.inspection.standard.ops import NoRule, Op
from qconform.inspection.standard.ranges import Range
from qconform.reference.core.arrays import f32, f64
from qconform.reference.core.registry import ROUNDED_TWICE

#: Kernels of 16 bits interpolate these in a table, which is only as fine as 8 bits.
_TABLED = ("Log", "Sqrt", "Sin", "Cos", "Pow", "Div")
#: In steps: the float32 error of an 8-bit quotient.
_NEAR_A_TIE = 2.0**-13


def _is_on_grid(tensor: Tensor) -> bool:
    """Indices and shapes have the plain 1 for a scale."""
    return tensor.values.dtype.kind in "iu" and isinstance(tensor.scale, np.ndarray)


def _real(tensor: Tensor) -> Range:
    if not _is_on_grid(tensor):
        return Range.exact(tensor.values)
    steps = tensor.values.astype(np.float32 if tensor.values.itemsize <= 2 else np.float64) - f32(tensor.zero_point)
    return Range.exact(f32(steps * tensor.scale).reshape(tensor.values.shape), rounded=True)


def _readings(x: Range, formula: Formula) -> Iterator[Range]:
    """What a kernel may make of its first input. If there are several, the last holds any rounding to 8 bits."""
    values = f64(x.centre)
    for axes in formula.on_the_fly:
        low, high = (end(values, tuple(axes), keepdims=True, initial=0) for end in (np.min, np.max))
        for scale in ((high - low) / 255, np.maximum(high, -low) / 127):
            steps = np.nan_to_num(values / scale)
            may_be_cut = (values > np.maximum(high - scale, 0)) | (values < np.minimum(low + scale, 0))
            error = scale * (may_be_cut | (np.abs(steps % 1 - 0.5) < _NEAR_A_TIE))
            yield Range.around(np.rint(steps) * scale, error, x.dtype)
    yield x  # a delegate may dequantize the weights instead
    if formula.on_the_fly:
        peak = np.abs(values).max(tuple(formula.on_the_fly[0]), keepdims=True, initial=0)
        yield Range.around(values, np.broadcast_to(peak / 127, values.shape), x.dtype)


def ranges_of(formula: Formula) -> Iterator[Range]:
    """For each way in which the kernel may read its input."""
    x, *others = (_real(given) if given else None for given in formula.inputs)
    names = [f"x{index}" if given else "" for index, given in enumerate(formula.inputs)]
    op = Op("", formula.op, names, ["y"], formula.attributes)
    assert x is not None
    return (_stored(evaluate(op, [reading, *others])[0], formula) for reading in _readings(x, formula))


def hold_formula(formula: Formula) -> Held:
    try:
        with np.errstate(all="ignore"):
            *known, widest = ranges_of(formula)
            for expected in known:
                if (held := hold(expected, formula.y.values)).passed:
                    return held
            held = hold(widest, formula.y.values)
    except NoRule as reason:
        return Held("not_run", message=str(reason))
    if known and held.passed:  # that range can convict, but is far too wide to clear a layer
        return Held("not_run", message="no known way to quantize its input gives its output, though another might")
    return held


def _stored(real: Range, formula: Formula) -> Range:
    """An integer kernel may round twice, so a value within a quarter of a step of a tie may get either code."""
    y, (lowest, highest) = formula.y, formula.limits
    shape = y.values.shape if real.centre.size == y.values.size else real.centre.shape
    limits = -np.inf if lowest is None else lowest, np.inf if highest is None else highest
    ends = (f64(real.centre), *(real.ends() or [f64(real.centre)] * 2))
    centre, low, high = (np.clip(end, *limits).reshape(shape) for end in ends)
    if _is_on_grid(y):
        codes, leeway = np.iinfo(y.values.dtype), ROUNDED_TWICE
        leeway *= 256 if y.values.itemsize == 2 and formula.op in _TABLED else 1
        steps = {0.0: centre / y.scale, -np.inf: low / y.scale - leeway, np.inf: high / y.scale + leeway}
        centre, low, high = (
            np.clip(np.rint(np.where(np.isnan(end), if_nan, end)) + y.zero_point, codes.min, codes.max).reshape(shape)
            for if_nan, end in steps.items()
        )
    return replace(Range.between(centre, low, high, y.values.dtype), sure=real.sure)
