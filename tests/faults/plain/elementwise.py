"""Sums, products, requantization and concatenation."""

import numpy as np

from faults.plain.base import F, Plain, centred, exact, integers


class Binary(Plain):
    def broadcast(self, a, b):
        return np.broadcast_arrays(a, b)

    def run(self):
        a, b = self.broadcast(centred(self.a, self.a_zero_point), centred(self.b, self.b_zero_point))
        steps = self.combine(a, b, exact(self.a_scale), exact(self.b_scale), exact(self.y_scale))
        return {"y": integers(self.encode(steps, self.y_zero_point))}


class Add(Binary):
    def combine(self, a, b, a_scale, b_scale, y_scale):
        return self.divide([(a, a_scale), (b, b_scale)], y_scale)


class Mul(Binary):
    def combine(self, a, b, a_scale, b_scale, y_scale):
        return self.divide([(a * b, a_scale * b_scale)], y_scale)


class AddScalar(Plain):
    def shift(self):
        return int(np.rint(self.divide([(1, exact(self.scalar))], exact(self.x_scale))))

    def grid(self, moved, low, high):
        zero_point = min(max(moved, low), high)
        return F(exact(self.x_scale) * (255 + abs(moved - zero_point)) / 255), zero_point

    def run(self):
        scale, zero_point = self.grid(self.x_zero_point - self.shift(), *self.type_limits())
        terms = [(centred(self.x, self.x_zero_point), exact(self.x_scale)), (1, exact(self.scalar))]
        y = integers(self.encode(self.divide(terms, scale), zero_point))
        return {"y": y, "y_scale": scale, "y_zero_point": zero_point}


class MulScalar(Plain):
    def mirror(self, codes):
        return sum(self.type_limits()) - codes

    def by_zero(self):
        return np.zeros_like(self.x), F(1), 0

    def product(self):
        """The codes, the scale and the zero point."""
        codes, scale = self.x.astype(int), np.abs(F(self.scalar)) * F(self.x_scale)
        if self.scalar < 0:
            return self.mirror(codes), scale, self.mirror(self.x_zero_point)
        return (codes, scale, self.x_zero_point) if self.scalar else self.by_zero()

    def run(self):
        codes, scale, zero_point = self.product()
        return {"y": self.clamp(codes, *self.limits(zero_point)), "y_scale": scale, "y_zero_point": zero_point}


class Rescaling(Plain):
    def convert(self, x, scale, zero_point):
        steps = self.divide([(centred(x, zero_point), exact(scale))], exact(self.y_scale))
        return integers(self.encode(steps, self.y_zero_point))


class Requantize(Rescaling):
    def type_limits(self):
        return int(np.iinfo(self.y_dtype).min), int(np.iinfo(self.y_dtype).max)

    def run(self):
        return {"y": self.convert(self.x, self.x_scale, self.x_zero_point)}


class Concat(Rescaling):
    def join(self, parts):
        return np.concatenate(parts, self.axis)

    def run(self):
        parts = [part for part in (self.a, self.b, self.c, self.d) if part is not None]
        scales, zero_points = (np.resize(values, len(parts)).tolist() for values in (self.x_scale, self.x_zero_point))
        return {"y": self.join(list(map(self.convert, parts, scales, zero_points)))}


OPS = {
    "qadd": Add,
    "qmul": Mul,
    "qadd_scalar": AddScalar,
    "qmul_scalar": MulScalar,
    "requantize": Requantize,
    "qconcat": Concat,
}
