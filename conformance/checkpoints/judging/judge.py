"""One quantized tensor against its float weights. docs/checkpoints.md has the method.

It is held to the strictest test that nearly all its cells pass: a known quantizer's very numbers, the nearest codes,
the weights' order, or only a bound on the error. The few cells that fail that test are damage.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol, TypeVar

import numpy as np

from qconform.checkpoints.judging import damage
from qconform.checkpoints.judging.calibration import strays
from qconform.checkpoints.judging.errors import Errors
from qconform.checkpoints.judging.properties import (
    FittedScales,
    KeptOrder,
    NearestCodes,
    arithmetic,
    has_fitted_scales,
    rounds_one_by_one,
)
from qconform.checkpoints.judging.quantizers import Quantizer, quantizers, routes
from qconform.checkpoints.judging.smoothing import CLEARLY_LESS, has_wrong_scales, smoothed, typical_error
from qconform.checkpoints.weights import Coded, Weights, by_rows, cell_size, sample, whole_blocks
from qconform.reference.core.arrays import Array, f32

Level = Literal["reproduced", "nearest", "ordered", "bounded"]

#: How many weights choose a test, and how many name the damage.
_SAMPLE, _WINDOW = 1 << 12, 1 << 15
#: In fewer weights, chance can make a wrong repair look right.
_FEWEST_TO_NAME = 256
#: The share of the cells that may fail a test which holds for a tensor.
_MOST_MISSES = 0.02
#: An error below this share of the usual one is no damage.
_NEGLIGIBLE = 0.01
#: A code on the other side of its weight is less than a step further than the nearest.
_OTHER_NEIGHBOUR = 0.9


class Test(Protocol):
    def misses(self, x: Array, w: Coded) -> Array: ...


SomeTest = TypeVar("SomeTest", bound=Test)


@dataclass
class Judgement:
    level: Level
    errors: Errors
    #: The damaged cells.
    marks: Array
    cause: str = ""
    quantizer: str = ""
    conventions: list[str] = field(default_factory=list)
    #: What the weights went through before they were quantized.
    route: str = ""
    #: How many cells the quantizer does not give.
    unequal: int = 0
    #: The cells that fail the test by no more than another sound arithmetic could.
    doubts: Array | None = None
    #: The cells that calibration could have left so, and damage too.
    unsure: Array | None = None
    #: Along which of "columns" and "rows" the float weights were scaled.
    scaled: tuple[str, ...] = ()
    #: The judgement if the checkpoint's method is one that scales rows.
    if_smoothed: "Judgement | None" = None


def judge(x: Array, w: Weights) -> Judgement:
    errors = Errors(x, w)
    if (spoilt := ~np.isfinite(errors.actual)).any():
        return Judgement("bounded", errors, spoilt, "not-finite")
    judgement = _strict(errors) or _bounded(errors)
    for each in filter(None, (judgement, judgement.if_smoothed)):
        if each.marks.any() and not each.cause:
            each.cause = cause_of(each.errors, each.marks)
    return judgement


def cause_of(errors: Errors, marks: Array) -> str:
    return damage.name_of(errors, marks, _window(errors.w, int(marks.any(1).argmax())))


def _strict(errors: Errors) -> Judgement | None:
    x, w = errors.x, errors.w
    if not isinstance(w, Coded):
        ordered = rounds_one_by_one(w) and _holding([KeptOrder()], errors)
        judgement = ordered and Judgement("ordered", errors, ordered[1] | errors.outliers())
    elif found := _holding(quantizers(x, w), errors):
        return _reproduced(*found, errors, w)
    elif has_fitted_scales(w):
        fitted = not _whole_damage([x], w) and _holding([FittedScales()], errors)
        judgement = fitted and Judgement("ordered", errors, fitted[1] | errors.blanks())
    else:
        nearest = _holding((NearestCodes(route, arithmetic(x, w)) for route in routes(x, w)), errors)
        judgement = nearest and _nearest(*nearest, errors)
    return judgement if judgement and not (errors.is_far() or errors.is_unrelated()) else None


def _nearest(test: NearestCodes, misses: Array, errors: Errors) -> Judgement:
    """The test says nothing of the scales, so the errors must. Outside GGUF, a tool may refine them afterwards."""
    x, w, marks = errors.x, errors.w, misses.copy()
    if not w.is_gguf and misses.any():
        rows = whole_blocks(np.flatnonzero(misses.any(1)), w)
        marks[rows] &= by_rows(replace(test, leeway=_OTHER_NEIGHBOUR).misses, x[rows], w.rows(rows))
    marks |= errors.outliers()
    return Judgement("nearest", errors, marks, route=test.route, doubts=misses & ~marks)


def _holding(tests: Iterable[SomeTest], errors: Errors) -> tuple[SomeTest, Array] | None:
    """The test that misses least, with its misses, if they are few enough."""
    x, w, tests, counts = errors.x, errors.w, list(tests), errors.signal > 0
    rows, best = np.flatnonzero(counts.any(1)), None
    # A second choice is made among the rows that the first missed, since few weights tell some tests apart.
    for _ in range(2 if tests else 0):
        chosen = sample(rows if rows.size else np.arange(1), w, _SAMPLE)
        test, missed = _fewest(tests, f32(x[chosen]), w.rows(chosen))
        if best and test == best[0]:
            break
        if best or missed <= 0.5 or len(chosen) < 4 or len(chosen) == len(x):
            misses = by_rows(test.misses, x, w)
            best = (test, misses) if not best or misses.sum() < best[1].sum() else best
        if not best or not (rows := np.flatnonzero(best[1].any(1))).size:
            break
    if not best:
        return None
    total, of_a_block = int(counts.sum()), w.block_rows * -(-w.block_size // cell_size(w))
    return (
        best
        if int((best[1] & counts).sum()) <= max(_MOST_MISSES * total, of_a_block * (total >= 4 * of_a_block))
        else None
    )


def _fewest(tests: list[SomeTest], x: Array, w: Weights) -> tuple[SomeTest, float]:
    shares = []
    for test in tests:
        shares.append(float(test.misses(x, w).mean()))  # type: ignore[arg-type]
        if not shares[-1]:
            break
    return tests[int(np.argmin(shares))], min(shares)


def _reproduced(quantizer: Quantizer, misses: Array, errors: Errors, w: Coded) -> Judgement:
    x, first = errors.x, whole_blocks(np.arange(1), w)
    conventions = quantizer.used(f32(x[first]), w.rows(first))
    judgement = Judgement("reproduced", errors, misses, "", quantizer.name, conventions, quantizer.route)
    # Zeros can be written in several ways.
    misses &= errors.actual > 0
    if misses.any():
        rows, judgement.unequal = whole_blocks(np.flatnonzero(misses.any(1)), w), int(misses.sum())
        misses &= errors.actual > _NEGLIGIBLE * np.median(errors.actual)  # each tool has its own floor for scales
        misses[rows] &= ~by_rows(quantizer.is_noise, x[rows], w.rows(rows))
    if misses.any():
        poor = errors.outliers()
        poor[rows] |= by_rows(
            NearestCodes(quantizer.route, arithmetic(x, w), most_slack=np.inf).misses, x[rows], w.rows(rows)
        )
        judgement.marks, judgement.doubts = misses & poor, misses & ~poor
    return judgement


def _bounded(errors: Errors) -> Judgement:
    x, w = errors.x, errors.w
    columns, rows = (None, None) if w.is_gguf else smoothed(x, w)
    if cause := _whole_damage([fit for fit in (x, columns, rows) if fit is not None], w):
        return Judgement("bounded", errors, np.ones(errors.actual.shape, bool), cause)
    judgement = _within_bound(errors, ()) if columns is None else _within_bound(Errors(columns, w), ("columns",))
    if columns is not None and typical_error(columns, w) > CLEARLY_LESS * typical_error(x, w):
        # A fit that helps little must do no harm.
        fitted, bare = strays(judgement.errors), strays(errors)
        judgement.marks = fitted.damaged & bare.damaged
        judgement.unsure = (fitted.damaged | fitted.unsure) & (bare.damaged | bare.unsure)
    if columns is None and has_wrong_scales(x, w):
        judgement = Judgement("bounded", errors, np.ones(errors.actual.shape, bool), "wrong-scale")
    if rows is not None:
        judgement.if_smoothed = _within_bound(Errors(rows, w), (*judgement.scaled, "rows"))
    return judgement


def _within_bound(errors: Errors, scaled: tuple[str, ...]) -> Judgement:
    damaged, unsure = strays(errors)
    return Judgement("bounded", errors, damaged, unsure=unsure, scaled=scaled)


def _whole_damage(fits: list[Array], w: Weights) -> str:
    """The damage whose undoing clearly helps, and as much as the last of these fits of the float weights does."""
    rows = _window(w, w.shape[0] // 2)
    before = [typical_error(x[rows], w.rows(rows)) for x in fits]
    for x, error in zip(fits, before, strict=True):
        name, left = damage.mended(x, w, rows)
        near = Errors(x[rows], w.rows(rows))
        is_mended = left <= np.median(np.minimum(near.limit, near.signal)) and len(rows) * w.shape[1] >= _FEWEST_TO_NAME
        if is_mended and left < CLEARLY_LESS * error and CLEARLY_LESS * left <= before[-1]:
            return name
    return ""


def _window(w: Weights, row: int) -> Array:
    """Neighbouring rows around this one, in whole words of AWQ."""
    count = 8 * max(_WINDOW // (8 * w.shape[1]), 2)
    start = max(row // 8 * 8 - 8 * (count > 16), 0)
    return whole_blocks(np.arange(start, min(start + count, w.shape[0])), w)
