"""Faults in resizing."""

import math
from fractions import Fraction

import numpy as np

from faults.catalogue.registry import fault
from faults.plain.resize import HALF


@fault("qresize")
class HalfPixelIgnored:
    def position(self, index, stride, size):
        return index * stride


@fault("qresize")
class HalfPixelNotTakenOffAgain:
    def position(self, index, stride, size):
        return super().position(index, stride, size) + HALF * (self.coordinates == "half_pixel")


@fault("qresize")
class CornersAlignedByTheSizes:
    def stride(self, length, size, axis):
        return Fraction(length, size) if self.coordinates == "align_corners" else super().stride(length, size, axis)


@fault("qresize")
class SinglePixelCentredAsInOnnx:
    def setup(self):
        self.coordinates = self.coordinates.removeprefix("pytorch_")


@fault("qresize")
class PlacedBySizeDespiteFactor:
    def setup(self):
        self.factor = None


@fault("qresize")
class FactorOfHeightForBothAxes:
    def stride(self, length, size, axis):
        return super().stride(self.x.shape[2], self.size[0], 0)


@fault("qresize")
class StrideOf12FractionBits:
    def stride(self, length, size, axis):
        return Fraction(round(super().stride(length, size, axis) * 4096), 4096)


@fault("qresize")
class PositionOf16Bits:
    """Eight whole bits and eight of fraction."""

    def position(self, index, stride, size):
        return (super().position(index, stride, size) + 1) % 256 - 1


@fault("qresize")
class NearestAlwaysFloors:
    def nearest(self, position):
        return math.floor(position)


@fault("qresize", partly="midway-always-goes-up")
class MidwayGoesToTheEvenPixel:
    def nearest(self, position):
        return round(position) if "round" in self.nearest_rule else super().nearest(position)


@fault("qresize", named="midway-always-goes-up")
class MidwayRoundedByAddingHalf:
    def setup(self):
        self.nearest_rule = self.nearest_rule.replace("prefer_floor", "prefer_ceil")


@fault("qresize")
class EdgeWrapsAround:
    def pixels(self, x, indices, axis):
        return x.take(indices, 2 + axis, mode="wrap")


@fault("qresize")
class BeyondTheEdgeIsZero:
    def pixels(self, x, indices, axis):
        inside = (np.array(indices) >= 0) & (np.array(indices) < x.shape[2 + axis])
        return super().pixels(x, indices, axis) * inside.reshape(-1, *[1] * (1 - axis))


@fault("qresize")
class WeightsOfTheNeighboursSwapped:
    def weight(self, position):
        return 1 - position % 1


@fault("qresize")
class WeightsOf6Bits:
    def weight(self, position):
        return Fraction(round(position % 1 * 64), 64)


@fault("qresize")
class FirstPassRoundedToCodes:
    def resample(self, x, axis):
        sums, unit = super().resample(x, axis)
        return ((2 * sums + unit) // (2 * unit), 1) if axis == 0 else (sums, unit)


@fault("qresize")
class ResizedOnTheInputGrid:
    def setup(self):
        self.y_scale, self.y_zero_point = self.x_scale, self.x_zero_point
