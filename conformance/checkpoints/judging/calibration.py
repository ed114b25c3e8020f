"""Telling damage from calibration, in a tensor whose codes nobody can compute again.

GPTQ hands the rounding error of each weight on to the later weights of its row, by factors that all rows share and
that the file does not hold. One large weight can so put more error on another cell than that cell has signal, and the
size of an error alone proves nothing. But what is handed on comes from other weights. So it has a source in its row,
and it is unrelated to the weights that it lands on, while damage takes these away or changes their size.
"""

from typing import NamedTuple

import numpy as np

from qconform.checkpoints.judging.errors import Errors
from qconform.checkpoints.weights import Coded, Weights, by_rows, cell_size, cells, whole_blocks
from qconform.reference.core.arrays import Array

#: A cell stands out with so many times the usual error: if it is astray, if it is lossy, and in any case.
_MOST_IF_ASTRAY, _MOST_IF_LOSSY, _MOST = 3.5, 12.0, 40.0
#: How far from 1 the slope of values over weights is in a cell that is astray, and what share a lossy one has lost.
_ASTRAY, _LOSSY = 0.4, 0.35
#: By Student's t, chance takes a mean or a slope of 32 values so many standard errors away once in 200 million. That is
#: asked of any cell. Of the few that stand out, once in a million is enough, and once in 50,000 raises a doubt.
_SURE, _SURE_OF_FEW, _DOUBTFUL = 8.0, 6.0, 5.0
#: A cell has another scale only if a factor explains this share of its weights.
_EXPLAINED = 0.8
#: Rows share their factors. So the rest of a row can account for the first of these times what it hands on in nine
#: rows of ten, and cannot for the second. Both are from trials, in which no sound cell was above 1.5 by the latter.
_HANDED_ON, _SOURCELESS = 2.0, 2.5
#: GPTQ's loss is at least the damping times the squared errors of a row, and at most the damped diagonal times those of
#: rounding. With the usual damping, 1% of the mean diagonal, the errors are at most so many times the coarsest cell's.
_MOST_WITH_DAMPING = 101**0.5


class Strays(NamedTuple):
    """Each marks cells."""

    damaged: Array
    #: Calibration could have done it, and so could damage.
    unsure: Array


def strays(errors: Errors) -> Strays:
    error, is_astray = errors.live, np.abs(errors.slope - 1) > _ASTRAY
    most = np.where(is_astray, _MOST_IF_ASTRAY, np.where(error > _LOSSY * errors.signal, _MOST_IF_LOSSY, _MOST))
    outlying = ~(errors.excess(np.sqrt(np.mean(np.square(errors.plain), 1, keepdims=True))) <= most)
    damaged = errors.blanks() | _shifted(errors) | _rescaled(errors, is_astray) | errors.is_unrelated()
    if errors.w.is_gguf:  # ggml hands no error on
        return Strays(damaged | outlying | errors.is_far(), np.zeros_like(damaged))

    coarsest, relation = errors.plain.max(1, keepdims=True), _relation(errors)
    source = np.maximum(_largest_other(error), coarsest)
    is_sourceless = (error > _SOURCELESS * _reach(error, source)) & (error.shape[1] > 1)
    damaged |= outlying & ((relation > _SURE_OF_FEW) | is_sourceless)
    damaged |= _lost(errors, relation)
    damaged |= errors.is_far() and not errors.usual(error / coarsest) <= _MOST_WITH_DAMPING
    is_handed_on = (error <= _HANDED_ON * np.minimum(_reach(error, coarsest), source)) & (relation < _DOUBTFUL)
    return Strays(damaged, (outlying & ~is_handed_on | errors.is_far()) & ~damaged)


def _reach(error: Array, source: Array) -> Array:
    """What a source of this size hands on to each cell, going by the other rows."""
    return np.asarray(source * np.maximum(np.quantile(error / source, 0.9, axis=0), 1))


def _largest_other(values: Array) -> Array:
    """For each cell, the largest of the others in its row."""
    second, first = np.sort(np.pad(values, [(0, 0), (1, 0)]), 1)[:, -2:].T[..., None]
    return np.asarray(np.where(values < first, first, second))


def _relation(errors: Errors) -> Array:
    """How closely each cell's error follows its weights: the slope's distance from 1, in its standard errors."""
    sizes = cells(np.ones((1, errors.w.shape[1])), errors.w).sum(-1)
    along = np.square((errors.slope - 1) * errors.signal)
    return np.asarray(np.sqrt((sizes - 1) * along / np.maximum(np.square(errors.actual) - along, 0)))


def _lost(errors: Errors, relation: Array) -> Array:
    """The cells whose values surely do not follow their weights, which are too large to have been rounded away."""
    is_large = errors.live > 3 * np.maximum(errors.plain, np.median(errors.plain, 1, keepdims=True))
    return np.asarray(is_large & (errors.slope < _ASTRAY / 2) & (relation > _SURE))


def _shifted(errors: Errors) -> Array:
    """The cells that are a step or more too high or too low as a whole."""
    w = errors.w
    if not isinstance(w, Coded) or not w.parts.keys() & {"zero_point", "offset"} or cell_size(w) != w.block_size:
        return np.zeros(errors.signal.shape, bool)
    means = by_rows(lambda x, w: np.stack([cells(part, w).mean(-1) for part in (x, w.values - x)], -1), errors.x, w)
    shift, scale = np.abs(means[..., 1]), np.abs(w.parts["scale"])
    noise = np.sqrt(np.maximum(np.square(errors.actual) - np.square(shift), 0) / (w.block_size - 1))
    is_centred = np.abs(means[..., 0]) < 0.8 * errors.signal  # a block of one sign may be cut off
    return np.asarray(is_centred & (shift > np.maximum(0.65 * scale, 2 * errors.plain)) & (shift > _SURE * noise))


def _rescaled(errors: Errors, is_astray: Array) -> Array:
    """Those of these cells whose values are surely too large or too small, also without any that were cut off."""
    marks = is_astray & (errors.signal > errors.plain)
    if marks.any():
        rows = whole_blocks(np.flatnonzero(marks.any(1)), errors.w)
        marks[rows] &= by_rows(_has_other_scale, errors.x[rows], errors.w.rows(rows))
    return np.asarray(marks)


def _has_other_scale(x: Array, w: Weights) -> Array:
    weights, values = cells(x, w), cells(w.values, w)
    inner = (values > values.min(-1, keepdims=True)) & (values < values.max(-1, keepdims=True))
    weights, values = weights * inner, values * inner
    along, of_values, of_weights = (
        (a * b).sum(-1) for a, b in ((weights, values), (values, values), (weights, weights))
    )
    # A few large values, or values of one sign, would make an error of calibration look like a factor.
    weaker_side = np.minimum(*(np.square(side).sum(-1) for side in (values.clip(0), values.clip(None, 0))))
    is_broad = weaker_side > 1.5 * np.square(values).max(-1)
    is_factor = np.square(along) > _EXPLAINED * of_values * of_weights
    return np.asarray(is_broad & is_factor & (np.abs(np.log(along / of_values)) > -np.log(1 - _ASTRAY)))
