"""Small kernels whose arithmetic is drawn at random. They share no code with the reference or with its families.

Each is written as a kernel's author would: integers are multiplied and shifted, and floats are NumPy's own types.
"""

import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from faults.plain import implementation

F = np.float32
NEAREST = ("even", "away", "up", "down", "inward")
TRUNCATING = ("floor", "trunc")


def shift_right(values, bits, rule):
    """Divide integers by 2^bits."""
    values, bits = np.broadcast_arrays(np.asarray(values, object), np.asarray(bits, object))
    values, bits = values << np.maximum(-bits, 0), np.maximum(bits, 0)
    below = values >> bits
    twice, unit = 2 * (values - (below << bits)), 1 << bits
    if rule in TRUNCATING:
        return below + ((twice > 0) & (values < 0) & (rule == "trunc"))
    at_tie = {"even": below % 2 == 1, "away": values > 0, "up": True, "down": False, "inward": values < 0}[rule]
    return below + ((twice > unit) | ((twice == unit) & at_tie))


def to_integer(values, rule):
    values = np.clip(np.nan_to_num(np.asarray(values).astype(float)), -1e9, 1e9)
    below = np.floor(values)
    if rule in TRUNCATING:
        return below if rule == "floor" else np.trunc(values)
    at_tie = {"even": below % 2 == 1, "away": values > 0, "up": True, "down": False, "inward": values < 0}[rule]
    return below + ((values - below > 0.5) | ((values - below == 0.5) & at_tie))


def whole(values):
    return np.asarray(values).astype(np.int64).astype(object)


def floats(values):
    return np.asarray(values, object).astype(float)


def fused(a, b, c):
    return F(np.longdouble(a) * np.longdouble(b) + np.longdouble(c))


@dataclass
class FixedPoint:
    bits: int
    cut: bool
    single: bool
    #: The rule of the high multiplication, if there is one before the shift.
    high: str
    rule: str

    @classmethod
    def draw(cls, rng):
        bits, high = rng.choice([8, 11, 12, 15, 16, 20, 23, 24, 31]), rng.choice(["", "", "up", "up", "floor", "away"])
        return cls(bits, rng.random() < 0.3, rng.random() < 0.3, high, rng.choice([*NEAREST, "up", "away", "floor"]))

    def split(self, ratio):
        fraction, exponent = np.frexp(ratio)
        mantissa = np.floor(fraction * 2.0**self.bits + (0 if self.cut else 0.5))
        carry = mantissa == 2**self.bits
        return whole(np.where(carry, mantissa / 2, mantissa)), whole(exponent + carry)

    def scale(self, values, a, b, y):
        mantissa, exponent = self.split(float(1) * (F(F(a) * F(b) / F(y)).astype(float) if self.single else a * b / y))
        if not self.high:
            return floats(shift_right(whole(values) * mantissa, self.bits - exponent, self.rule))
        product = shift_right((whole(values) << np.maximum(exponent, 0)) * mantissa, self.bits, self.high)
        return floats(shift_right(product, np.maximum(-exponent, 0), self.rule))

    def layer(self, sums, bias, float_bias, a, b, y, zero_point):
        return self.scale(sums + bias + np.rint(float_bias / (a * b)), a, b, y) + zero_point

    def add(self, p, q, a, b, y, zero_point):
        if self.high:  # each operand is rescaled on its own
            return self.scale(p, a, 1.0, y) + self.scale(q, b, 1.0, y) + zero_point
        shift = self.bits - int(np.frexp(max(a, b) / y)[1])
        first, second = (int(scale / y * 2.0**shift + (0 if self.cut else 0.5)) for scale in (a, b))
        return floats(shift_right(whole(p) * first + whole(q) * second, shift, self.rule)) + zero_point


@dataclass
class Floating:
    order: str
    bias: str
    zero_point_first: bool
    fuses: bool
    narrow: str
    rule: str

    @classmethod
    def draw(cls, rng):
        order = rng.choice(["ratio", "reciprocal", "weights first", "real", "real by reciprocal", "in turn", "double"])
        narrow = rng.choice(["float16", "bfloat16", *[""] * 10])
        bias, rule = rng.choice(["integer", "real", "scaled"]), rng.choice([*NEAREST, "even", "even", "away", "trunc"])
        return cls(order, bias, rng.random() < 0.4, rng.random() < 0.4, narrow, rule)

    def multiply_add(self, a, b, c):
        return fused(a, b, c) if self.fuses else F(a) * F(b) + F(c)

    def ratio(self, a, b, y):
        if self.order == "double":
            return F(a * b / y)
        a, b, y = F(a), F(b), F(y)
        ratio = {"reciprocal": a * b * (F(1) / y), "weights first": a * (b / y)}.get(self.order, a * b / y)
        return F(ratio.astype(getattr(ml_dtypes, self.narrow, self.narrow))) if self.narrow else ratio

    def finish(self, value, factor, offset, zero_point):
        if self.zero_point_first:
            return to_integer(self.multiply_add(value, factor, F(offset) + F(zero_point)), self.rule)
        return to_integer(self.multiply_add(value, factor, offset), self.rule) + zero_point

    def quantize(self, real, y, zero_point):
        if self.order == "real":
            return self.finish(real / F(y), F(1), 0, zero_point)
        return self.finish(real, F(1) / F(y), 0, zero_point)

    @property
    def through_reals(self):
        return self.order in ("real", "real by reciprocal", "in turn")

    def layer(self, sums, bias, float_bias, a, b, y, zero_point):
        if self.bias == "integer":
            sums, bias = sums + bias, 0
        real_bias = F(bias) * (F(a) * F(b)) + F(float_bias)
        if self.through_reals:
            factors = (F(sums) * F(a), F(b)) if self.order == "in turn" else (F(sums), F(a) * F(b))
            return self.quantize(self.multiply_add(*factors, real_bias), y, zero_point)
        ratio = self.ratio(a, b, y)
        offset = real_bias / F(y) if self.bias == "real" else F(bias) * ratio + F(float_bias) / F(y)
        return self.finish(F(sums), ratio, offset, zero_point)

    def add(self, p, q, a, b, y, zero_point):
        if self.through_reals:
            return self.quantize(self.multiply_add(F(p), F(a), F(q) * F(b)), y, zero_point)
        return self.finish(F(p), self.ratio(a, 1.0, y), F(q) * self.ratio(b, 1.0, y), zero_point)


@dataclass
class Kernel:
    """An arithmetic, and perhaps another for what a vector loop of this width leaves over."""

    op: str
    body: FixedPoint | Floating
    width: int = 0
    tail: FixedPoint | Floating | None = None

    @classmethod
    def draw(cls, op, seed):
        rng = random.Random(f"{op}/{seed}")
        kind = Floating if op == "quantize" or rng.random() < 0.5 else FixedPoint
        if rng.random() < 0.2 and op != "qconcat":
            return cls(op, kind.draw(rng), rng.choice([4, 8, 16, 32]), kind.draw(rng))
        return cls(op, kind.draw(rng))

    def apply(self, compute):
        codes = np.asarray(compute(self.body), float)
        if not self.width or not codes.ndim:
            return codes
        if self.op in ("qlinear", "qconv2d", "qavg_pool2d"):
            place, length = np.arange(codes.shape[1]).reshape(-1, *[1] * (codes.ndim - 2)), codes.shape[1]
        else:
            place, length = np.arange(codes.size).reshape(codes.shape), codes.size
        return np.where(place < length // self.width * self.width, codes, compute(self.tail))

    @property
    def implementation(self):
        apply = self.apply

        class Change:
            """The plain implementations leave the steps to `encode`, so these hand it whole codes."""

            def encode(self, codes, zero_point):
                return self.clamp(codes, *self.limits(zero_point))

            def add_bias(self, sums, bias):
                return sums, bias

            def rescale(self, sums, a, b, y, float_bias):
                return apply(lambda way: way.layer(*sums, float_bias, a, b, y, self.y_zero_point))

            def combine(self, p, q, a, b, y):
                if op == "qadd":
                    return apply(lambda way: way.add(p, q, a, b, y, self.y_zero_point))
                return apply(lambda way: way.layer(p * q, 0, 0, a, b, y, self.y_zero_point))

            def divide(self, terms, y):
                return apply(lambda way: way.layer(terms[0][0], 0, 0, terms[0][1], 1.0, y, self.y_zero_point))

            def steps(self, x, scale):
                return x / scale if self.float8 else apply(lambda way: way.quantize(x, scale, self.zero_points()))

        op = self.op
        return implementation(op, Change)
