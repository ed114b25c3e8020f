"""Average and max pooling."""

import numpy as np

from faults.plain.base import centred, exact, integers
from faults.plain.windows import Windows, pair


class Pool(Windows):
    def window(self):
        return self.x.shape[2:] if self.kernel is None else pair(self.kernel)

    def count(self, size, before, after, reach, stride):
        """The windows along one axis."""
        room = before + size + after - reach
        if not self.ceil_mode:
            return room // stride + 1
        last = -(-room // stride)
        return last + (last * stride < before + size)

    def gather(self, x, padding, overhang):
        """[image, channel, row, column, tap], with these values in the padding and beyond it."""
        sides, reach, stride = self.sides(), self.reach(self.window()), pair(self.stride)
        rows, columns = map(self.count, x.shape[2:], sides[:2], sides[2:], reach, stride)
        extended = np.pad(self.pad(x, padding), [(0, 0), (0, 0), *((0, n) for n in stride)], constant_values=overhang)
        windows = self.windows(extended, self.window())[:, :, :rows, :columns]
        return windows.reshape(*windows.shape[:4], np.prod(self.window()))


class AveragePool(Pool):
    def totals(self):
        return self.sum(self.gather(centred(self.x, self.x_zero_point), 0, 0))

    def divisors(self):
        counted = self.gather(np.ones((1, 1, *self.x.shape[2:]), int), int(self.count_padding), 0)
        return np.maximum(counted.sum(-1), 1)

    def mean(self, totals, divisors):
        return self.divide([(totals, exact(self.x_scale))], divisors * exact(self.y_scale))

    def run(self):
        return {"y": integers(self.encode(self.mean(self.totals(), self.divisors()), self.y_zero_point))}


class MaxPool(Pool):
    def largest(self, codes):
        return self.gather(codes, -99999, -99999).max(-1)

    def run(self):
        return {"y": self.clamp(self.largest(self.x.astype(int)), *self.limits(self.x_zero_point))}


OPS = {"qavg_pool2d": AveragePool, "qmax_pool2d": MaxPool}
