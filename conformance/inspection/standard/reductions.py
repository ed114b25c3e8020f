"""Float ops that look at a whole row: sums, softmax and the normalizations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qconform.inspection.standard.borrowed import guessed
from qconform.inspection.standard.elementwise import APPROXIMATION
from qconform.inspection.standard.ops import Op, rule
from qconform.inspection.standard.products import reshaped
from qconform.inspection.standard.ranges import ROUNDOFF, Range, is_real
from qconform.reference.core.arrays import Array, f64


@rule("ReduceMean", "ReduceSum")
def _reduce(op: Op, x: Range, given: Range | None = None) -> Range | Sequence[Range]:
    if not is_real(x.dtype):
        return guessed(op, *filter(None, (x, given)))
    listed = tuple(op.get("axes", ()) if given is None else given.centre.ravel().tolist())
    axes = listed if listed or op.get("noop_with_empty_axes") else None

    def reduced(values: Array) -> Array:
        function = np.mean if op.type == "ReduceMean" else np.sum
        return np.asarray(function(values, axes, keepdims=bool(op.get("keepdims", 1))))

    y = reduced(f64(x.centre))
    error = (x.centre.size // max(y.size, 1) + 2) * ROUNDOFF * reduced(np.abs(f64(x.centre)))
    return Range.spanning(y, map(reduced, x.ends()), error, x.dtype)


def softmax_axes(op: Op, rank: int) -> tuple[int, ...]:
    """Before opset 13, a row is all the axes from `axis` on."""
    return (op.get("axis", -1) % rank,) if op.opset >= 13 else tuple(range(op.get("axis", 1) % rank, rank))


@rule("Softmax", "LogSoftmax")
def _softmax(op: Op, x: Range) -> Range:
    centre, axes = f64(x.centre), softmax_axes(op, x.centre.ndim)
    low, high = x.ends() or (centre, centre)
    top = centre.max(axes, keepdims=True, initial=-np.inf)

    def logarithm(own: Array, others: Array) -> Array:
        return np.asarray(own - top - np.log(np.exp(others - top).sum(axes, keepdims=True)))

    y = logarithm(centre, centre)
    noise = APPROXIMATION + (centre.size // max(top.size, 1) + 2 * np.nan_to_num(np.abs(y), posinf=0)) * ROUNDOFF
    ends = y, logarithm(low, high) - noise, np.minimum(logarithm(high, low), 0) + noise
    if op.type == "LogSoftmax":
        return Range.between(*ends, x.dtype)
    smallest = float(np.finfo(np.float32).tiny)  # a kernel may flush what is below it
    return Range.between(np.exp(y), np.exp(ends[1]) - smallest, np.exp(ends[2]) + 4 * smallest, x.dtype)


def _doubt(x: Range) -> Array:
    return np.asarray(x.spread() + x.slack * np.abs(f64(x.centre)))


def _normalized(x: Range, axes: Sequence[int], eps: float, *, centred: bool = True) -> tuple[Array, Array]:
    """The variance may come from the mean of the squares, whose error grows with the mean itself."""

    def mean(values: Array) -> Array:
        return np.asarray(values.mean(tuple(axes), keepdims=True))

    values, doubt = f64(x.centre), _doubt(x)
    noise = (np.prod([values.shape[axis] for axis in axes]) + 4) * ROUNDOFF
    if centred:
        doubt = doubt + mean(doubt) + noise * mean(np.abs(values))
    offset = values - mean(values) * centred
    variance = mean(offset**2) + eps
    moved = mean(doubt * (2 * np.abs(offset) + doubt)) + 3 * noise * mean(values**2)
    y = offset / np.sqrt(variance)
    return y, (np.abs(offset) + doubt) / np.sqrt(variance - moved) - np.abs(y)


def _affine(y: Array, error: Array, gain: Range, shift: Range | None, dtype: np.dtype[Any]) -> Range:
    shift = shift or Range.exact(np.zeros(()))
    scaled = y * f64(gain.centre)
    error = error * np.abs(f64(gain.centre)) + (np.abs(y) + error) * _doubt(gain) + _doubt(shift)
    noise = APPROXIMATION * (np.abs(scaled) + np.abs(f64(shift.centre)))
    return Range.around(scaled + f64(shift.centre), error + noise, dtype)


@rule("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _layer_norm(op: Op, x: Range, gain: Range, shift: Range | None = None) -> Range:
    axes = range(op.get("axis", -1) % x.centre.ndim, x.centre.ndim)
    y = _normalized(x, axes, op.get("epsilon", 1e-5), centred=op.type == "LayerNormalization")
    return _affine(*y, gain, shift, x.dtype)


def _by_channel(x: Range, *given: Range) -> list[Range]:
    return [reshaped(values, -1, *[1] * (x.centre.ndim - 2)) for values in given]


@rule("InstanceNormalization", "GroupNormalization")
def _group_norm(op: Op, x: Range, gain: Range, shift: Range) -> Range | Sequence[Range]:
    shape = x.centre.shape
    if gain.centre.size != shape[1]:
        return guessed(op, x, gain, shift)
    y, error = _normalized(reshaped(x, shape[0], op.get("num_groups", shape[1]), -1), [2], op.get("epsilon", 1e-5))
    gain, shift = _by_channel(x, gain, shift)
    return _affine(y.reshape(shape), error.reshape(shape), gain, shift, x.dtype)


@rule("BatchNormalization")
def _batch_norm(op: Op, x: Range, *statistics: Range) -> Range | Sequence[Range]:
    if op.get("training_mode"):
        return guessed(op, x, *statistics)
    gain, shift, mean, variance = _by_channel(x, *statistics)
    deviation = np.sqrt(f64(variance.centre) + op.get("epsilon", 1e-5))
    doubt = _doubt(x) + APPROXIMATION * (np.abs(f64(x.centre)) + np.abs(f64(mean.centre)))
    return _affine((f64(x.centre) - f64(mean.centre)) / deviation, doubt / deviation, gain, shift, x.dtype)
