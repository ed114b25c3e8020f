"""What all the plain implementations share: rounding, clamping, sums and exact division."""

import numpy as np

F = np.float32


def wide(values):
    """On NumPy 1, `np.float64` would turn an array of one element into a scalar."""
    return np.asarray(values, np.float64)[()]


class Plain:
    """One call of an op. Its arguments are its attributes, and `run` returns its outputs by name."""

    relu = False
    qmin = qmax = axis = None

    def __init__(self, **arguments):
        vars(self).update(arguments)

    def outputs(self):
        with np.errstate(all="ignore"):
            self.setup()
            outputs = {name: np.array(values) for name, values in self.run().items()}
            if "y" in outputs:
                outputs["y"] = self.store(outputs["y"])
        return outputs

    def setup(self):
        """A fault that misreads an argument changes it here."""

    def store(self, y):
        return y

    def round(self, steps):
        return np.rint(steps)

    def clamp(self, codes, low, high):
        return np.clip(codes, low, high)

    def type_limits(self):
        return int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)

    def limits(self, zero_point):
        low, high = self.type_limits() if self.qmin is None else (self.qmin, self.qmax)
        return max(low, zero_point) if self.relu else low, high

    def encode(self, steps, zero_point):
        return self.clamp(self.round(steps) + zero_point, *self.limits(zero_point))

    def along(self, values, axis, rank):
        """One value, or one a channel, shaped to broadcast over a tensor of this rank."""
        values = np.asarray(values)
        return values.reshape(()) if values.size == 1 else values.reshape(-1, *[1] * (rank - 1 - axis % rank))

    def sum(self, terms):
        """Along the last axis."""
        return terms.sum(-1)

    def channel_sum(self, terms, axis):
        return self.sum(by_channel(terms, axis))

    def matmul(self, a, b):
        return a @ b

    def integer_matmul(self, a, b):
        """Float64 holds these sums exactly, and is far faster than int64."""
        return self.matmul(a.astype(float), b.astype(float)).astype(np.int64)

    def divide(self, terms, divisor):
        """The sum of `count * step` over the terms, over `divisor`: on a tie only if the exact quotient is."""
        divisor, *factors = np.broadcast_arrays(*map(wide, [divisor, *(f for term in terms for f in term)]))
        terms = list(zip(factors[::2], factors[1::2], strict=True))
        quotient = np.array(sum(count * step for count, step in terms) / divisor)
        tie = np.array(np.floor(quotient) + 0.5)
        near = np.abs(quotient - tie) < 1e-6
        exact = sum(_whole(count[near]) * _whole(step[near]) for count, step in terms)
        side = np.sign(exact - _whole(tie[near]) * _whole(divisor[near]))
        quotient[near] = tie[near] + 1e-6 * side.astype(float)
        return quotient


def _whole(values):
    """Python integers, all scaled alike. No product of two float32 has a bit below 2^-298."""
    return np.frompyfunc(int, 1, 1)(values * 2.0**300)


def exact(scale):
    """A float32 scale, held in float64 so that the product of two is exact."""
    return F(scale).astype(float)


def centred(codes, zero_point):
    return codes.astype(np.int64) - zero_point


def by_channel(values, axis):
    """One row a channel, or without an axis one flat row."""
    if axis is None:
        return values.ravel()
    values = np.moveaxis(values, axis, 0)
    return values.reshape(len(values), int(np.prod(values.shape[1:])))


def integers(codes):
    return np.nan_to_num(codes).astype(np.int32)
