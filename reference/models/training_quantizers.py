"""The fake quantizers of a training run: the reference's own, or the grids that a target reports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from qconform.reference.conventions.observers.calibration import Scheme, choose_parameters
from qconform.reference.conventions.observers.tracking import Range
from qconform.reference.conventions.training.gradients import channel_view, gradient_mask
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import STANDARD, Rules
from qconform.reference.models.descent import Backward, Descent, unquantized
from qconform.reference.models.description import INPUT
from qconform.reference.numerics.floats import SMALLEST_NORMAL
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.nodes import Node
from qconform.reference.tensors.setting import TRACKING, Setting

Method = Literal["ema", "lsq"]
#: For each quantizer, its scheme and the grid of each update.
Grids = Mapping[str, Sequence[tuple[Setting, Grid]]]


def _codes(values: Array, grid: Grid) -> Array:
    return f64(np.rint(values / grid.scale) + grid.zero_point)


def _real(codes: Array, grid: Grid) -> Array:
    return f64((np.clip(codes, grid.qmin, grid.qmax) - grid.zero_point) * grid.scale)


def _inside(values: Array, grid: Grid) -> Array:
    """Where LSQ lets the gradient pass."""
    position = values / grid.scale + grid.zero_point
    return np.asarray((position > grid.qmin) & (position < grid.qmax))


class Own:
    """Quantizers after the input and each layer that makes new values, and on weights for each channel."""

    def __init__(self, model: list[Node], method: Method, bits: int, momentum: float) -> None:
        self._method, self._bits, self._momentum = method, bits, momentum
        self._places = {f"{INPUT}.y", *(f"{node.name}.y" for node in model if not node.rearranges)}
        self._places |= {f"{node.name}.w" for node in model if node.weighted}
        self._ranges: dict[str, Array] = {}
        self._unsigned: dict[str, bool] = {}
        #: Holds the learned scales among its tensors, and updates them.
        self.descent: Descent
        self.latest: dict[str, tuple[Setting, Grid]] = {}
        self.zeroed: dict[str, float] = {}

    def __call__(self, name: str, values: Array, training: bool) -> tuple[Array, Backward]:
        if name not in self._places:
            return unquantized(name, values, training)
        axes = (1, 2, 3) if name.endswith(".w") else None
        choose = self._learned if self._method == "lsq" else self._observed
        _, grid = self.latest[name] = choose(name, values, axes, training)
        codes = _codes(values, grid)
        quantized = _real(codes, grid)
        if axes:
            self.zeroed[name] = float(np.mean(quantized == 0))
        if self._method == "ema":
            return quantized, lambda grad: grad * ((codes >= grid.qmin) & (codes <= grid.qmax))

        def backward(grad: Array) -> Array:
            inside, count = _inside(values, grid), values[0].size
            slopes = (quantized - values * inside) / grid.scale
            total = (grad * slopes).sum(axes, keepdims=bool(axes))
            self.descent.gradients[name + "_scale"] = total / np.sqrt(count * grid.qmax)
            return f64(grad * inside)

        return quantized, backward

    def _observed(self, name: str, values: Array, axes: tuple[int, ...] | None, training: bool) -> tuple[Setting, Grid]:
        top, ema = 2 ** (self._bits - 1) - 1, TRACKING.index("ema")
        if axes:
            scale = np.maximum(np.abs(values).max(axes, keepdims=True), 1e-30) / top
            return Setting(-top, top, True, True, ema, 0.0), Grid(f32(scale), f32(0 * scale), -top, top)
        if training:
            ends = np.array([values.min(), values.max()])
            self._ranges[name] = self._momentum * self._ranges.get(name, ends) + (1 - self._momentum) * ends
        low, high, top = min(self._ranges[name][0], 0), max(self._ranges[name][1], 1e-30), 2 * top + 1
        grid = Grid(f32((high - low) / top), f32(np.rint(-low * top / (high - low))), 0, top)
        return Setting(0, top, False, False, ema, self._momentum), grid

    def _learned(self, name: str, values: Array, axes: tuple[int, ...] | None, training: bool) -> tuple[Setting, Grid]:
        """The paper's quantizer: unsigned for data that is, and with a first scale of 2 mean|x| / sqrt(qmax)."""
        qmin = 0 if self._unsigned.setdefault(name, bool(values.min() >= 0) and not axes) else -(2 ** (self._bits - 1))
        qmax, key = qmin + 2**self._bits - 1, name + "_scale"
        if key not in self.descent.tensors:
            self.descent.tensors[key] = 2 * np.abs(values).mean(axes, keepdims=bool(axes)) / np.sqrt(qmax)
        scale = f32(np.maximum(np.abs(self.descent.tensors[key]), 1e-30))
        return Setting(qmin, qmax, True, bool(axes), TRACKING.index("learned"), 0.0), Grid(scale, 0 * scale, qmin, qmax)


class Given:
    """A target's grids, one update after another. With a `seed`, every activation's rounding error is drawn anew.

    After the last that was given, each observer goes on from there, with its own momentum or with this `momentum`.
    """

    def __init__(
        self, model: list[Node], grids: Grids, rules: Rules, seed: int | None = None, momentum: float | None = None
    ) -> None:
        self._grids, self._rules, self._momentum = grids, rules, momentum
        #: By quantizer, the extremes of each batch in training.
        self.extremes: dict[str, list[tuple[float, float]]] = {name: [] for name in grids}
        self._ranges = {
            name: Range(f64(updates[-1][1].low), f64(updates[-1][1].high)) for name, updates in grids.items()
        }
        self._linear = {f"{node.name}.w" for node in model if node.type == "linear"}
        self._bits = None if seed is None else np.random.PCG64(seed)

    def __call__(self, name: str, values: Array, training: bool) -> tuple[Array, Backward]:
        if name not in self._grids:
            return unquantized(name, values, training)
        updates, taken = self._grids[name], len(self.extremes[name])
        setting, grid = updates[min(taken, len(updates) - 1)]
        if taken >= len(updates) and TRACKING[setting.tracking] in ("minmax", "ema"):
            grid = self._followed(name, setting, values if training else None)
        self.extremes[name] += [(values.min(), values.max())] * training
        learned = TRACKING[setting.tracking] == "learned"
        if learned and name in self._linear:
            grid = self._as_stored(values, grid)
        codes = _codes(values, grid)
        inside = _inside(values, grid) if learned else self._rules[gradient_mask](values, codes, grid)
        if self._bits is not None and not name.endswith(".w"):
            dither = ((self._bits.random_raw(values.size) >> np.uint64(11)) * 2.0**-53 - 0.5).reshape(values.shape)
            dither *= (values != 0) & (np.abs(values).max() >= grid.scale / 2)  # these reach no tie
            codes = _codes(values + dither * grid.scale, grid) - dither
        return _real(codes, grid), lambda grad: grad * inside

    def _followed(self, name: str, setting: Setting, values: Array | None) -> Grid:
        """The grid once its observer has taken these values in."""
        span = self._ranges[name]
        if values is not None:
            axes = (1, 2, 3) if setting.per_channel and name.endswith(".w") else None
            new = Range(values.min(axes, keepdims=bool(axes)), values.max(axes, keepdims=bool(axes)))
            if TRACKING[setting.tracking] == "minmax":
                span = Range(np.minimum(span.low, new.low), np.maximum(span.high, new.high))
            else:
                kept = setting.momentum if self._momentum is None else self._momentum
                span = Range(*(kept * old + (1 - kept) * end for old, end in zip(span, new, strict=True)))
            self._ranges[name] = span
        scheme = Scheme(setting.qmin, setting.qmax, setting.symmetric)
        due = choose_parameters(span, Range(f64(0), f64(0)), scheme, STANDARD)
        scale = f32(np.maximum(due["scale"].value, SMALLEST_NORMAL))
        return Grid(scale, f32(due["zero_point"].value), setting.qmin, setting.qmax)

    def _as_stored(self, filters: Array, grid: Grid) -> Grid:
        """The scale of each weight of a linear layer that is stored as [in, out]."""
        stored = filters.shape[1::-1]
        view, axis = self._rules[channel_view](stored, 1)
        scales = np.broadcast_to(grid.scale.reshape([-1 if index == axis else 1 for index in range(len(view))]), view)
        return Grid(scales.reshape(stored).T[..., None, None], grid.zero_point, grid.qmin, grid.qmax)
