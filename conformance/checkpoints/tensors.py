"""From one tensor of a checkpoint to its result."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from qconform.base.errors import counted
from qconform.checkpoints.judging.errors import Errors
from qconform.checkpoints.judging.judge import Judgement, cause_of, judge
from qconform.checkpoints.originals import Original, Originals
from qconform.checkpoints.reading.stored import Checkpoint, Quantized, Span, Unreadable, WrongSize
from qconform.checkpoints.weights import Weights, any_in_cell, cell_size, chunks, sample
from qconform.judge.verdict import number
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.tensors.formats import REAL_FORMATS
from qconform.results.records import LayerResult, Verdict, Worst

TARGET = "checkpoint"
FEW_DOUBTS = 2
_BASES = {
    "reproduced": "quantizing the float weights again gives the same codes and scales",
    "nearest": "each code is the nearest for the file's own scales, and no block's error stands out",
    "ordered": "the codes keep the order of the weights, and no block's error stands out",
    "bounded": "no block's error stands out. Calibration chose the codes, so a small change to one cannot be seen",
}
_METHODS = {"nearest": "nearest codes", "ordered": "fitted scales", "bounded": "calibrated"}
_ALONE = "its sizes fit, and its scales and values are finite"
#: Smoothing scales the rows only of a layer whose outputs the next one takes as they are, but for a factor.
_FEEDS_NO_LAYER = re.compile(r"\.(q|k|o|gate|down)_proj\.")
#: How many weights choose among the arrangements of an original.
_SAMPLE = 1 << 13


@dataclass
class Draft:
    """A result, with what the other tensors may yet change about it."""

    result: LayerResult
    is_float: bool = False
    level: str = ""
    cells: int = 0
    doubts: int = 0
    has_scaled_columns: bool = False
    #: We do not know what the converter does to it.
    is_foreign: bool = False
    #: The result if the checkpoint has hardly any doubts but these.
    if_few_doubts: LayerResult | None = None
    #: The result if the checkpoint's method moves scales between layers.
    if_smoothed: LayerResult | None = None

    @property
    def is_unlike(self) -> bool:
        """It differs from its original as a whole, and not by a mistake in storing it."""
        result = self.result
        is_wide = result.mismatches > result.elements / 2 or not result.mismatches
        return result.verdict == "deviates" and is_wide and set(result.explanation) <= {"wrong-scale", "wrong-size"}


def _blank(name: str, kernel: str) -> LayerResult:
    return LayerResult(
        case=name, op="block_quantize", target=TARGET, environment=TARGET, device="cpu", verdict="close", kernel=kernel
    )


def unchecked(result: LayerResult, reason: str, *, is_quantized: bool = True) -> LayerResult:
    plain = replace(_blank(result.case, result.kernel), params=result.params, elements=result.elements)
    return replace(plain, verdict="not_run", message=reason, unchecked={"values": reason}, in_float=not is_quantized)


def _wrong(result: LayerResult, cause: str, message: str) -> LayerResult:
    return replace(result, verdict="deviates", explanation=[cause] * bool(cause), message=message)


def missing(name: str) -> Draft:
    return Draft(_wrong(_blank(name, ""), "tensor-missing", "the checkpoint lacks it"))


def check(name: str, checkpoint: Checkpoint, originals: Originals | None) -> Draft:
    """A bug of ours costs one tensor, and the gate reports it."""
    try:
        return _check(name, checkpoint, originals)
    except Exception as error:
        return Draft(replace(_blank(name, ""), verdict="error", message=f"{type(error).__name__}: {error}"))


def _check(name: str, checkpoint: Checkpoint, originals: Originals | None) -> Draft:
    tensor, original = checkpoint.tensors[name], originals.of(name) if originals else None
    is_quantized = isinstance(tensor, Quantized)
    result = _blank(name, tensor.layout if isinstance(tensor, Quantized) else tensor.dtype.name)
    try:
        w = (
            tensor.load(original.columns if original else None)
            if isinstance(tensor, Quantized)
            else _matrix(tensor, original)
        )
    except WrongSize as error:
        return Draft(_wrong(result, "wrong-size", str(error)))
    except Unreadable as error:
        return Draft(unchecked(result, str(error)))
    size = math.prod(w.shape)
    result = replace(result, elements=size, params={"shape": list(w.shape)})
    if not isinstance(w, np.ndarray):
        result = replace(result, kernel=w.label, metrics={"bits": round(8 * tensor.size / size, 3)})
    if original and not checkpoint.transformed:
        return _against(result, w, original)
    if (spoilt := _not_finite(result, w)) or not originals:
        return Draft(spoilt or replace(result, basis=_ALONE, unchecked={"values": "there is no float model"}))
    reason = checkpoint.transformed or "the float model has no tensor for it"
    return Draft(unchecked(result, reason, is_quantized=is_quantized))


def _matrix(span: Span, original: Original | None) -> Array:
    """A tensor that is not quantized. Small integers are the codes of a layout that we do not know."""
    is_copy = original and original.spans[0].dtype == span.dtype
    if not span.is_float and span.dtype.name not in ("bool", "int64") and not is_copy and span.size > 8:
        raise Unreadable("it is packed in a way that qconform does not know")
    return span.read().reshape(math.prod(span.shape[:-1]), math.prod(span.shape[-1:]))


def _not_finite(result: LayerResult, w: Weights | Array) -> LayerResult | None:
    if isinstance(w, np.ndarray):
        count = w.size - np.count_nonzero(np.isfinite(w)) if w.dtype.name != "void8" else 0
        return (
            replace(_wrong(result, "not-finite", f"{count:,} of {counted(w.size, 'value')}"), mismatches=count)
            if count
            else None
        )
    marks = np.concatenate([any_in_cell(~np.isfinite(w.rows(rows).values), w) for rows in chunks(w)])
    return _marked(result, marks, w, "not-finite") if marks.any() else None


def _against(result: LayerResult, w: Weights | Array, original: Original) -> Draft:
    is_float, ways = isinstance(w, np.ndarray), original.arrangements(w.shape)
    if not ways:
        message = f"it has the shape {list(w.shape)}, and {original.name} has {list(original.spans[0].shape)}"
        return Draft(_wrong(result, "wrong-size", message), is_float, is_foreign=original.change is None)
    way, x = _arranged(ways, w)
    draft = _of_floats(result, x, w) if isinstance(w, np.ndarray) else _of_quantized(result, judge(x, w))
    if original.change is not None and way != original.change:
        what = f"{way}, against the float weights" if way else f"the converter should see to it that {original.change}"
        return Draft(replace(_wrong(result, "wrong-arrangement", what), mismatches=result.elements), is_float)
    draft.is_foreign = original.change is None
    return draft


def _arranged(ways: dict[str, Callable[[], Array]], w: Weights | Array) -> tuple[str, Array]:
    """The first arrangement, unless another is clearly nearer."""
    if isinstance(w, np.ndarray):
        rows = np.unique(np.linspace(0, len(w) - 1, min(len(w), 16)).astype(int))
        y, columns = f32(w[rows]), None
    else:
        rows = np.union1d(sample(np.arange(w.shape[0]), w, _SAMPLE), sample(np.arange(1, w.shape[0] - 1), w, _SAMPLE))
        y, columns = w.rows(rows).values, w.columns
    best: tuple[float, str, Array] | None = None
    for way, arrange in ways.items():
        x = arrange() if columns is None else arrange()[:, columns]
        error = float(np.nansum(np.square(f64(x[rows]) - y)))
        if not best or error < best[0] / 4:
            best = error, way, x
        if error <= np.nansum(np.square(f64(y))) / 16 and y.size > 1:
            break
    assert best
    return best[1:]


def _of_floats(result: LayerResult, x: Array, y: Array) -> Draft:
    """It is a copy, perhaps by way of a narrower type, or of a float32 computation."""
    result = replace(result, verdict="exact", api="copied", basis="it equals the float weights")
    wrong, chunk = np.zeros(y.shape, bool), max((1 << 18) // max(y.shape[1], 1), 1)
    is_copy = x.dtype == y.dtype and np.array_equal(np.ascontiguousarray(x).view(np.uint8), y.view(np.uint8))
    for route in () if is_copy else ("float32", "float16", "bfloat16"):
        marks = np.concatenate(
            [_unlike(x[at : at + chunk], y[at : at + chunk], route) for at in range(0, len(y), chunk)]
        )
        wrong = marks if route == "float32" or marks.sum() < wrong.sum() else wrong
        if not wrong.any():
            break
    if not wrong.any():
        return Draft(result, is_float=True)
    index = np.unravel_index(wrong.argmax(), wrong.shape)
    due, given, count = f32(x[wrong]), f32(y[wrong]), int(wrong.sum())
    cause = "not-finite" if not np.isfinite(given).all() else "" if given.any() else "values-zeroed"
    differing = _wrong(
        result, cause, f"{count:,} of {counted(y.size, 'value')}, first at row {index[0]}, column {index[1]}"
    )
    worst = Worst("y", list(map(int, index)), number(due[0]), number(given[0]))
    draft = Draft(replace(differing, mismatches=count, worst=worst), is_float=True)
    # Some norms store their weights less one.
    if not cause and count > y.size / 4 and (np.all(due * given >= 0) or np.all((due + 1) * (given + 1) > 0)):
        draft.if_smoothed = unchecked(result, "calibration has scaled it", is_quantized=False)
    return draft


def _unlike(x: Array, y: Array, route: str) -> Array:
    due, given = f32(REAL_FORMATS[route].nearest(f32(x)).astype(y.dtype)), f32(y)
    if (unequal := due != given).any():  # the converter's exp may differ from ours in the last place
        unequal &= ~np.isclose(due, given, rtol=2.0**-22, atol=0, equal_nan=True)
    return np.asarray(unequal)


def _of_quantized(result: LayerResult, judgement: Judgement) -> Draft:
    errors, level, doubts = judgement.errors, judgement.level, judgement.doubts
    draft = Draft(
        _judged(result, judgement),
        level=level,
        cells=judgement.marks.size,
        has_scaled_columns=bool(judgement.scaled) and not (judgement.if_smoothed or judgement).marks.all(),
        if_smoothed=_judged(result, judgement.if_smoothed) if judgement.if_smoothed else None,
    )
    if _FEEDS_NO_LAYER.search(result.case) and not judgement.marks.all():
        draft.if_smoothed = None
    if doubts is not None and not draft.result.is_finding:
        draft.doubts = int(doubts.sum())
        if 0 < draft.doubts <= FEW_DOUBTS:
            draft.if_few_doubts = _damaged(replace(draft.result, note=""), errors, doubts, cause_of(errors, doubts))
    return draft


def _judged(result: LayerResult, judgement: Judgement) -> LayerResult:
    errors, level = judgement.errors, judgement.level
    result = replace(result, api=judgement.quantizer or _METHODS[level], basis=_BASES[level], note=_note(judgement))
    if not math.isnan(errors.sqnr):
        result = replace(result, metrics=result.metrics | {"sqnr": number(round(errors.sqnr, 2))})
    if judgement.marks.any():
        return _damaged(result, errors, judgement.marks, judgement.cause)
    if judgement.unsure is not None and judgement.unsure.any():
        where = _where(judgement.unsure, errors.w)
        return unchecked(result, f"qconform cannot tell whether calibration or damage made the large error in {where}")
    if level == "reproduced" and not judgement.unequal:
        verdict: Verdict = "convention" if judgement.conventions else "exact"
        return replace(result, verdict=verdict, explanation=judgement.conventions)
    return result


def _note(judgement: Judgement) -> str:
    notes = [f"the weights went through {judgement.route} first"] * bool(judgement.route)
    if judgement.scaled:
        notes.append(
            f"the {' and '.join(judgement.scaled)} were scaled first, as AWQ does, by factors that are fitted here"
        )
    if judgement.unequal and not judgement.marks.any():
        notes.append("a few blocks differ from the quantizer's, within rounding")
    return "; ".join(notes)


def _damaged(result: LayerResult, errors: Errors, marks: Array, cause: str) -> LayerResult:
    """With the worst weight of the first damaged cell."""
    w, size = errors.w, cell_size(errors.w)
    row, cell = map(int, np.unravel_index(marks.argmax(), marks.shape))
    rows = sample(np.array([row]), w, 1)
    x, y = (
        values[cell * size : (cell + 1) * size] for values in (f32(errors.x[row]), w.rows(rows).values[row - rows[0]])
    )
    at = int(np.nan_to_num(np.abs(y - x), nan=np.inf).argmax())
    column = cell * size + at if w.columns is None else int(w.columns[cell * size + at])
    worst = Worst("y", [row, column], number(x[at]), number(y[at]))
    return replace(_marked(result, marks, w, cause), worst=worst)


def _marked(result: LayerResult, marks: Array, w: Weights, cause: str) -> LayerResult:
    mismatches = min(int(marks.sum()) * cell_size(w), result.elements)
    return replace(_wrong(result, cause, _where(marks, w)), mismatches=mismatches)


def _where(marks: Array, w: Weights) -> str:
    if marks.all():
        return "the whole tensor"
    size, count = cell_size(w), int(marks.sum())
    row, cell = map(int, np.unravel_index(marks.argmax(), marks.shape))
    columns = (
        f"columns {cell * size} to {min((cell + 1) * size, w.shape[1]) - 1}" if w.columns is None else f"group {cell}"
    )
    return f"{count:,} of {counted(marks.size, 'block')}, {'first ' * (count > 1)}at row {row}, {columns}"
