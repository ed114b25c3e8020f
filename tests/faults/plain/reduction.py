"""Means and sums along axes, differences, and rows of a table."""

import numpy as np

from faults.plain.base import F, Plain, centred, exact, integers
from faults.plain.elementwise import Binary


class Sum(Plain):
    def terms(self):
        """The codes of each output, along a last axis."""
        last = range(-len(self.axes), 0)
        x = np.moveaxis(centred(self.x, self.x_zero_point), self.axes, last)
        return x.reshape(*x.shape[: last[0]], -1)

    def count(self, terms):
        return 1

    def scaled(self, totals, count):
        return self.divide([(totals, exact(self.x_scale))], count * exact(self.y_scale))

    def run(self):
        terms = self.terms()
        y = integers(self.encode(self.scaled(self.sum(terms), self.count(terms)), self.y_zero_point))
        return {"y": np.expand_dims(y, self.axes) if self.keep_dims else y}


class Mean(Sum):
    def count(self, terms):
        return terms.shape[-1]


class Sub(Binary):
    def combine(self, a, b, a_scale, b_scale, y_scale):
        return self.divide([(a, a_scale), (-b, b_scale)], y_scale)


class SquaredDifference(Binary):
    def combine(self, a, b, a_scale, b_scale, y_scale):
        return self.divide([(a * a, a_scale**2), (-2 * a * b, a_scale * b_scale), (b * b, b_scale**2)], y_scale)


class Embedding(Plain):
    def codes(self):
        return self.w[self.ids].astype(int)

    def of_rows(self, values):
        return np.broadcast_to(F(values), len(self.w))[self.ids][..., None]

    def run(self):
        return {"y": F(self.codes() - self.of_rows(self.w_zero_point)) * self.of_rows(self.w_scale)}


OPS = {"qmean": Mean, "qsum": Sum, "qsub": Sub, "qsquared_difference": SquaredDifference, "qembedding": Embedding}
