"""Right implementations that add up the same terms in other orders. Each goes on top of `faults.plain`."""

import numpy as np


class InLanes:
    """Each lane adds its terms one at a time, in the terms' own type, and then the lanes are added."""

    def lanes(self, terms):
        return [terms]

    def sum(self, terms):
        lanes = [np.cumsum(lane, -1)[..., -1] for lane in self.lanes(terms) if lane.shape[-1]]
        return sum(lanes, np.zeros(terms.shape[:-1], terms.dtype))

    def matmul(self, a, b):
        rows = np.array_split(a, min(a.shape[-2], 1 + a.size * b.shape[-1] // 2**18), -2)
        return np.concatenate([self.sum(part[..., None, :] * b.swapaxes(-1, -2)[..., None, :, :]) for part in rows], -2)


class Forward(InLanes):
    pass


class Backward(InLanes):
    def lanes(self, terms):
        return [terms[..., ::-1]]


class EightLanes(InLanes):
    def lanes(self, terms):
        return [terms[..., lane::8] for lane in range(8)]


class Ascending(InLanes):
    """About the worst order: all negative terms come first, so the partial sums grow as large as they can."""

    def lanes(self, terms):
        return [np.sort(terms)]


class SlopeSummedApart(Forward):
    """As automatic differentiation leaves a learned step: one sum through the product, one through the quotient."""

    def scale_gradient(self, grad, v, codes, inside):
        return self.channel_sum(grad * codes, self.axis) - self.channel_sum(grad * np.where(inside, v, 0), self.axis)


class AverageByDifference:
    """Only on finite data of moderate size is this the same average."""

    def average(self, old, new):
        moved = old + np.float32(1 - self.momentum) * (new - old)
        return np.where(np.isfinite(moved) & (self.momentum > 0), moved, super().average(old, new))


ORDERS = (Forward, Backward, EightLanes, Ascending)
LEARNED = ("lsq", "tqt", "lsq_training", "tqt_training")
INTEGER = ("qlinear", "qconv2d", "qconv_transpose2d", "qbatch_matmul", "qavg_pool2d", "dynamic_linear", "dynamic_lstm")

#: Integer sums are exact in any order, so one other order stands for all.
REORDERED = {
    **dict.fromkeys(LEARNED, (*ORDERS, SlopeSummedApart)),
    **dict.fromkeys(INTEGER, (EightLanes,)),
    "conv_bn": ORDERS,
    "observe_histogram": (Backward,),
    "observe_ema": (AverageByDifference,),
    "observe_sync": (AverageByDifference,),
}
