"""Where the pixels of a resized image lie in the original."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from qconform.reference.core.arrays import Array, f32
from qconform.reference.numerics.fixed_point import i64

Coordinates = Literal["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
NearestRule = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@dataclass(frozen=True)
class Axis:
    """The height or the width of an image, from `length` pixels to `size`."""

    length: int
    size: int
    #: `size / length`, or the factor that `size` was worked out from.
    factor: Fraction
    coordinates: Coordinates

    @property
    def centred(self) -> bool:
        """Whether pixel `i` lies at `(i + 1/2) * stride - 1/2`, and not at `i * stride`."""
        return self.coordinates == "half_pixel" or (self.coordinates == "pytorch_half_pixel" and self.size > 1)

    @property
    def stride(self) -> Fraction:
        """The distance between two new pixels, in old ones."""
        if self.coordinates == "align_corners" and self.size > 1:
            return Fraction(self.length - 1, self.size - 1)
        return 1 / self.factor


class Taps(NamedTuple):
    """Each new pixel lies between the old pixels `low` and `high`, `weight / unit` of the way to `high`.

    Outside the image both are the pixel at its edge. Weights are integers, or floats with a unit of 1.
    """

    low: Array
    high: Array
    weight: Array
    unit: int

    @classmethod
    def at(cls, positions: Array, unit: int, length: int) -> Taps:
        """For positions that count in `1 / unit`.

        >>> [part.tolist() for part in Taps.at(np.array([-1, 1, 5]), 4, length=2)[:3]]
        [[0, 0, 1], [0, 1, 1], [-1, 1, 1]]
        """
        low, high = (np.clip(i64(positions // unit) + side, 0, length - 1) for side in (0, 1))
        return cls(low, high, positions - low * unit, unit)

    @property
    def fraction(self) -> Array:
        return f32(self.weight / self.unit)

    def nearest(self, rule: NearestRule) -> Array:
        goes_up: dict[NearestRule, Array | bool] = {
            "round_prefer_floor": 2 * self.weight > self.unit,
            "round_prefer_ceil": 2 * self.weight >= self.unit,
            "floor": False,
            "ceil": self.weight > 0,
        }
        return np.where(goes_up[rule], self.high, self.low)


@dataclass(frozen=True)
class Sampling:
    """The four neighbours of each new pixel, in NCHW images."""

    rows: Taps
    columns: Taps

    @property
    def unit(self) -> int:
        return self.rows.unit * self.columns.unit

    def corners(self, values: Array) -> list[Array]:
        """Top left, top right, bottom left and bottom right."""
        rows = (values.take(row, 2) for row in self.rows[:2])
        return [row.take(column, 3) for row in rows for column in self.columns[:2]]

    def sums(self, values: Array) -> Array:
        """The blends, times `unit`. They are exact if the values and the weights are integers."""
        if values.dtype.kind == "i" and self.unit >= 2**44:
            values = values.astype(object)
        for axis, taps, weight in ((2, self.rows, self.rows.weight[:, None]), (3, self.columns, self.columns.weight)):
            low = values.take(taps.low, axis)
            values = low * taps.unit + (values.take(taps.high, axis) - low) * weight
        return values
