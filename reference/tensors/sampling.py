"""Where the pixels of a resized image lie in the original."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from qconform.reference.core.arrays import Array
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
    """Each new pixel lies between the old pixels `low` and `high`, `weight / unit` of the way to `high`."""

    low: Array
    high: Array
    weight: Array
    unit: int

    @classmethod
    def at(cls, positions: Array, unit: int, length: int) -> Taps:
        """For positions in whole multiples of `1 / unit`. One outside the image takes the pixel at its edge.

        >>> [part.tolist() for part in Taps.at(np.array([-1, 1, 5]), 4, length=2)[:3]]
        [[0, 0, 1], [1, 1, 1], [0, 1, 0]]
        """
        low, weight = np.divmod(np.clip(positions, 0, (length - 1) * unit), unit)
        return cls(i64(low), np.minimum(i64(low) + 1, length - 1), i64(weight), unit)

    def nearest(self, rule: NearestRule) -> Array:
        least = {"round_prefer_floor": self.unit // 2 + 1, "round_prefer_ceil": -(-self.unit // 2), "ceil": 1}
        return np.where(self.weight >= least.get(rule, self.unit), self.high, self.low)

    def blend(self, values: Array, axis: int) -> Array:
        """The weighted sums, times `unit`, along the height (2) or the width (3) of images of integers."""
        weight = self.weight[:, None] if axis == 2 else self.weight
        return np.asarray(values.take(self.low, axis) * (self.unit - weight) + values.take(self.high, axis) * weight)
