"""Sliding a window over any number of axes: convolutions and pooling, in float64."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qconform.inspection.standard.ops import NoRule, Op, rule
from qconform.inspection.standard.ranges import ROUNDOFF, Range
from qconform.reference.core.arrays import Array, f64


@dataclass(frozen=True)
class Window:
    """Each field has one value a spatial axis."""

    kernel: Array
    stride: Array
    dilation: Array
    before: Array
    after: Array

    @classmethod
    def of(cls, op: Op, sizes: Sequence[int], kernel: Sequence[int]) -> "Window":
        stride, dilation = (np.array(op.get(name) or [1] * len(sizes)) for name in ("strides", "dilations"))
        before, after = np.reshape(op.get("pads") or [0] * 2 * len(sizes), (2, -1))
        reach, mode = (np.array(kernel) - 1) * dilation + 1, op.get("auto_pad", "NOTSET")
        if op.type == "ConvTranspose" and (mode.startswith("SAME") or op.get("output_shape")):
            wanted = op.get("output_shape", stride * sizes)[-len(sizes) :]
            total = stride * (np.array(sizes) - 1) + op.get("output_padding", 0) + reach - wanted
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        elif mode.startswith("SAME"):
            total = np.maximum(reach - (np.array(sizes) - 1) % stride - 1, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        return cls(np.array(kernel), stride, dilation, before, after)

    @property
    def reach(self) -> Array:
        return np.asarray((self.kernel - 1) * self.dilation + 1)

    def counts(self, sizes: Sequence[int], ceil: bool = False) -> Array:
        """How many windows there are. The last one must not start in the padding."""
        room = self.before + sizes + self.after - self.reach
        if not ceil:
            return np.asarray(room // self.stride + 1)
        return np.asarray(np.minimum(-(-room // self.stride) + 1, -(-(self.before + sizes) // self.stride)))

    def taps(self, counts: Sequence[int] | Array) -> Iterator[tuple[Any, Any]]:
        """Each place of the kernel, and the elements of a padded tensor that it meets, both as indices."""
        for tap in np.ndindex(*self.kernel):
            axes = zip(self.dilation * tap, counts, self.stride, strict=True)
            places = (slice(start, start + (count - 1) * stride + 1, stride) for start, count, stride in axes)
            yield (..., *tap), (..., *places)

    def padded(self, x: Array, fill: float) -> Array:
        return np.pad(x, [(0, 0), (0, 0), *zip(self.before, self.after, strict=True)], constant_values=fill)


def convolve(op: Op, x: Array, w: Array) -> Array:
    window, groups = Window.of(op, x.shape[2:], w.shape[2:]), op.get("group", 1)
    counts, padded = window.counts(x.shape[2:]), window.padded(x, 0)
    y = np.zeros((len(x), groups, len(w) // groups, math.prod(counts)))
    for tap, places in window.taps(counts):
        weights = np.ascontiguousarray(w[tap]).reshape(groups, -1, w.shape[1])
        inputs = padded[places].reshape(len(x), groups, w.shape[1], y.shape[-1])
        y += weights * inputs if w.shape[1] == 1 else weights @ inputs
    return y.reshape(len(x), len(w), *counts)


def convolve_transposed(op: Op, x: Array, w: Array) -> Array:
    window, groups = Window.of(op, x.shape[2:], w.shape[2:]), op.get("group", 1)
    if min(*window.before, *window.after) < 0:
        raise NoRule("its output is larger than its kernel reaches")
    sizes = window.stride * (np.array(x.shape[2:]) - 1) + window.reach + op.get("output_padding", 0)
    y, inputs = np.zeros((len(x), w.shape[1] * groups, *sizes)), x.reshape(len(x), groups, len(w) // groups, -1)
    for tap, places in window.taps(x.shape[2:]):
        weights = w[tap].reshape(groups, -1, w.shape[1]).swapaxes(1, 2)
        y[places] += (weights @ inputs).reshape(*y.shape[:2], *x.shape[2:])
    kept: Any = ..., *map(slice, window.before, sizes - window.after)
    return np.asarray(y[kept])


def _pooled(op: Op, x: Array) -> Array:
    if op.type.startswith("Global"):
        return np.asarray((np.max if "Max" in op.type else np.mean)(x, tuple(range(2, x.ndim)), keepdims=True))
    window = Window.of(op, x.shape[2:], op.get("kernel_shape"))
    counts = window.counts(x.shape[2:], bool(op.get("ceil_mode")) and op.get("auto_pad", "NOTSET") == "NOTSET")

    def fold(combine: np.ufunc, values: Array, padding: float, beyond: float) -> Array:
        spare = [(0, 0), (0, 0), *((0, stride) for stride in window.stride)]
        padded = np.pad(window.padded(values, padding), spare, constant_values=beyond)
        y = np.full((*values.shape[:2], *counts), beyond)
        for _, places in window.taps(counts):
            combine(y, padded[places], out=y)
        return y

    if op.type == "MaxPool":
        return fold(np.maximum, x, -np.inf, -np.inf)
    divisor = fold(np.add, np.ones((1, 1, *x.shape[2:])), op.get("count_include_pad", 0), 0.0)
    return np.asarray(fold(np.add, x, 0, 0.0) / divisor)


@rule("MaxPool", "GlobalMaxPool", "AveragePool", "GlobalAveragePool")
def _pool(op: Op, x: Range) -> Range:
    if any(op.outputs[1:]):
        raise NoRule("it also yields the places of its maxima")
    terms = 0 if "Max" in op.type else math.prod(op.get("kernel_shape", x.centre.shape[2:])) + 2
    error = terms * ROUNDOFF * _pooled(op, np.abs(f64(x.centre))) if terms else 0.0
    return Range.spanning(_pooled(op, f64(x.centre)), (_pooled(op, end) for end in x.ends()), error, x.dtype)
