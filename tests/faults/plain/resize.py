"""Resizing images."""

import math
from fractions import Fraction

import numpy as np

from faults.plain.base import F, Plain, centred, exact, integers

HALF = Fraction(1, 2)


class Resize(Plain):
    def stride(self, length, size, axis):
        if self.coordinates == "align_corners":
            return Fraction(length - 1, max(size - 1, 1))
        return Fraction(length, size) if self.factor is None else 1 / Fraction(float(F(self.factor[axis])))

    def position(self, index, stride, size):
        is_centred = self.coordinates == "half_pixel" or (self.coordinates == "pytorch_half_pixel" and size > 1)
        return (index + HALF) * stride - HALF if is_centred else index * stride

    def positions(self, axis):
        length, size = self.x.shape[2 + axis], self.size[axis]
        stride = self.stride(length, size, axis)
        return [self.position(index, stride, size) for index in range(size)]

    def nearest(self, position):
        rule = self.nearest_rule
        moved = position + {"round_prefer_floor": -HALF, "round_prefer_ceil": HALF}.get(rule, 0)
        return math.ceil(moved) if rule in ("ceil", "round_prefer_floor") else math.floor(moved)

    def pixels(self, x, indices, axis):
        return x.take(indices, 2 + axis, mode="clip")

    def weight(self, position):
        return position % 1

    def resample(self, x, axis):
        """Along one axis: whole numbers, and what they are to be divided by."""
        positions = self.positions(axis)
        if self.mode == "nearest":
            return self.pixels(x, list(map(self.nearest, positions)), axis), 1
        low, weights = np.array(list(map(math.floor, positions))), list(map(self.weight, positions))
        unit = math.lcm(*(weight.denominator for weight in weights))
        weights = np.array([int(weight * unit) for weight in weights], object).reshape(-1, *[1] * (1 - axis))
        return self.pixels(x, low, axis) * (unit - weights) + self.pixels(x, low + 1, axis) * weights, unit

    def run(self):
        rows, first = self.resample(centred(self.x, self.x_zero_point), 0)
        sums, second = self.resample(rows, 1)
        over, under = (
            Fraction(exact(self.x_scale)) / Fraction(exact(self.y_scale)) / first / second
        ).as_integer_ratio()
        sums = sums.astype(object) * over
        side = np.sign(2 * (sums % under) - under)
        steps = (sums // under + 0.5 + side / 4).astype(float)
        return {"y": integers(self.encode(steps, self.y_zero_point))}


OPS = {"qresize": Resize}
