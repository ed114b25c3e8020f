"""One quantizer of a model: its scheme, its observer, and values that are known only to within float error."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from qconform.reference.blocks.observer import follow
from qconform.reference.conventions.models.converting import derived_again
from qconform.reference.conventions.models.preparing import symmetry, weights_per_channel
from qconform.reference.conventions.observers.calibration import Scheme, choose_parameters, reporting_rules
from qconform.reference.conventions.observers.tracking import Range, statistic
from qconform.reference.core.arguments import require, require_choice
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, Interval, Outputs
from qconform.reference.core.rules import Rules
from qconform.reference.models.free_grids import averaged, held
from qconform.reference.models.record import Record
from qconform.reference.numerics.bounded import Bounded
from qconform.reference.numerics.floats import gamma
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.nodes import Node
from qconform.reference.tensors.setting import TRACKING, Setting

Observer = Literal["minmax", "ema"]
#: From a scale to a range and back, and from there to a code or a value.
_ROUNDINGS = 8
_TIES = "a value within its float error of a tie may take either code"


@dataclass(frozen=True)
class Wishes:
    """What a spec asks of the quantizers. None leaves the choice to the workflow."""

    bits: int
    observer: Observer | None
    momentum: float | None
    symmetric: bool | None
    per_channel: bool | None

    def __post_init__(self) -> None:
        require(3 <= self.bits <= 8, "bits", f"{self.bits} is out of range; give 3 to 8")
        require_choice("observer", self.observer or "ema", TRACKING[:2])
        if self.momentum is not None:
            require(0 <= self.momentum <= 1, "momentum", "is no weight; give 0 to 1, the old value's share")
            require(self.observer == "ema", "momentum", 'belongs to a moving average; add observer = "ema"')

    def of_weights(self, chosen: Setting | None, node: Node, rules: Rules) -> Setting:
        top = 2 ** (self.bits - 1) - 1
        setting = chosen or Setting(-top, top, True, True, TRACKING.index("ema"), 0.0)
        if self.per_channel is None:
            return setting
        asked = setting._replace(per_channel=self.per_channel)
        return rules[weights_per_channel](asked, node) if self.per_channel else asked

    def of_activations(self, chosen: Setting | None) -> Setting:
        qmin = -(2 ** (self.bits - 1)) if self.symmetric else 0
        setting = chosen or Setting(qmin, qmin + 2**self.bits - 1, False, False, TRACKING.index("ema"), 0.9)
        if TRACKING[setting.tracking] == "fixed":
            return setting._replace(per_channel=False)
        asked = {
            "tracking": self.observer and TRACKING.index(self.observer),
            "momentum": self.momentum,
            "symmetric": self.symmetric,
            "per_channel": False,
        }
        return setting._replace(**{name: value for name, value in asked.items() if value is not None})  # type: ignore[arg-type]


def on_grid(values: Bounded, grid: Grid, codes: Array | None = None) -> tuple[Bounded, Expected]:
    """Fake-quantize. Given `codes` stand wherever the values are not within their error of a tie."""
    scale, zero = f64(grid.scale), f64(grid.zero_point)
    slack = gamma(_ROUNDINGS, values.precision) * (grid.qmax - grid.qmin) * scale
    noise = values.rounded(_ROUNDINGS).error + slack
    found = Interval.through(lambda x: np.clip(np.rint(x / scale) + zero, grid.qmin, grid.qmax), values.value, noise)
    if codes is not None:
        found = Interval(codes, *(np.where(found.low == found.high, codes, end) for end in (found.low, found.high)))
    quantized = Bounded((found.centre - zero) * scale, found.radius * scale + slack, values.precision)
    wide, other = found.high - found.low > 1, f32((found.far_end - zero) * scale)
    bound = np.where(wide, quantized.error, slack)
    return quantized, Expected.within(f32(quantized.value), bound, _TIES, scale=np.where(wide, np.inf, scale)).or_else(
        other
    )


def usable_grid(setting: Setting, due: Outputs, scale: Array | None, zero_point: Array | None) -> Grid:
    """The target's own parameters where they make a grid, and otherwise those that are due."""
    own = f32(np.where((due["scale"].value > 0) & np.isfinite(due["scale"].value), due["scale"].value, 1))
    used, zero = own, f32(due["zero_point"].value)
    if scale is not None:
        used = f32(np.where((f32(scale) > 0) & np.isfinite(f32(scale)), scale, own))
    if zero_point is not None:
        zero = f32(np.where((zero_point >= setting.qmin) & (zero_point <= setting.qmax), np.rint(zero_point), zero))
    shape = (-1, 1, 1, 1) if used.ndim else ()
    return Grid(used.reshape(shape), zero.reshape(shape), setting.qmin, setting.qmax)


class Quantizer:
    """Named `layer.x`, `layer.w` or `layer.y`. That of weights has parameters for each of its `channels`."""

    def __init__(self, name: str, setting: Setting, record: Record, rules: Rules, channels: int = 0) -> None:
        self.name, self.setting = name, setting
        self._record, self._rules, self._channels = record, rules, channels
        self._scheme = Scheme(setting.qmin, setting.qmax, setting.symmetric)
        self._extremes: list[Array] = []
        self._due: Outputs = {}
        self.grid: Grid
        record.state(f"{name}_scheme", Expected.exact(f64(setting), optional=True))

    def shared(self, name: str) -> Quantizer:
        """This quantizer at a second place. What either observes moves both."""
        other = Quantizer(name, self.setting, self._record, self._rules, self._channels)
        other._extremes, other._due = self._extremes, self._due
        return other

    def __call__(self, values: Bounded, observe: bool, seen: Bounded | None = None) -> tuple[Bounded, Expected]:
        """Fake-quantize one batch on the grid that the target used for it. The observer has `seen` it, or another."""
        if observe:
            seen = seen or values
            rows = seen.moved(lambda part: part.reshape(self._channels if self.setting.per_channel else 1, -1))
            self._extremes.append(np.stack([rows.value.min(1), rows.value.max(1), rows.rounded(1).error.max(1)]))
            self._due.update(self._fixed_parameters() or self._parameters(self._rules))
        reported = (self._record.add(f"{self.name}_{part}", expected) for part, expected in self._due.items())
        self.grid = usable_grid(self.setting, self._due, *reported)
        return on_grid(values, self.grid)

    def for_conversion(self) -> Outputs:
        """The parameters that conversion takes, where they are not those of the forward pass."""
        reporting = self._rules[reporting_rules](self._rules)
        if reporting is not self._rules and not self._is_fixed:
            return self._parameters(reporting)
        return self._rules[derived_again](self._due)

    @property
    def _is_fixed(self) -> bool:
        return TRACKING[self.setting.tracking] == "fixed"

    def _parameters(self, rules: Rules) -> Outputs:
        low, high, errors = np.stack(self._extremes, axis=1)
        batches, scheme = self._rules[symmetry](Range(low, high), self._scheme)
        batches = self._rules[statistic](batches, self.setting.qmin, self.setting.qmax, self._rules)
        momentum = self.setting.momentum if TRACKING[self.setting.tracking] == "ema" else None
        low, high, low_error, high_error = (part[-1] for part in follow(batches, momentum, self._rules))
        error = Range(low_error + errors.max(0), high_error + errors.max(0))
        due = choose_parameters(Range(low, high), error, scheme, rules)
        return {part: self._shaped(expected) for part, expected in due.items()}

    def _fixed_parameters(self) -> Outputs | None:
        """A fixed grid is what the target says it was at first, if that suits the first batch.

        An activation's may also be that of a bounded function, from (0, 1) to (0, 6).
        """
        scale, zero_point = (self._record.reported(f"{self.name}_{part}") for part in ("scale", "zero_point"))
        if not self._is_fixed or scale is None or zero_point is None:
            return None
        low, high, _ = self._extremes[0][:, None]
        seen = Range(low, high) if self._channels else averaged(Range(low[0], high[0]), momentum=1.0)
        return held(scale[0], zero_point[0], (self.setting.qmin, self.setting.qmax), seen)

    def _shaped(self, due: Expected) -> Expected:
        """One value, or one a channel."""
        shape = (self._channels,) if self._channels else ()
        return replace(due.moved(lambda values: np.full(shape, values)), optional=True)
