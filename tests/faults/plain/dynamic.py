"""Layers that quantize their input on the fly."""

import numpy as np

from faults.plain.base import F, Plain, centred, wide


class Dynamic(Plain):
    def limits(self, zero_point):
        return 0, 127 if self.reduce_range else 255

    def span(self, x):
        return x.min(initial=0), x.max(initial=0)

    def grid(self, low, high, top):
        scale = np.where(high > low, F((wide(high) - low) / top), F(1))
        return scale, np.clip(self.round(-low / scale), 0, top)

    def quantize(self, x):
        """The codes less the zero point, and the scale."""
        scale, zero_point = self.grid(*self.span(x), self.limits(0)[1])
        return self.encode(x / scale, zero_point) - zero_point, scale

    def product(self, x, w, w_scale):
        steps, scale = self.quantize(x)
        return F(self.integer_matmul(steps, w.T)) * (scale * F(w_scale))

    def add_bias(self, y):
        return y if self.bias is None else y + self.bias


class DynamicLinear(Dynamic):
    def run(self):
        y = self.add_bias(self.product(self.x, centred(self.w, self.along(self.w_zero_point, 0, 2)), self.w_scale))
        return {"y": np.maximum(y, 0) if self.relu else y}


class DynamicLstm(Dynamic):
    def sigmoid(self, values):
        return F(1) / (F(1) + np.exp(-values))

    def gates(self, x, h):
        """Input, output, forget and cell."""
        both = self.product(x, self.w, self.w_scale) + self.product(h, self.r, self.r_scale)
        return np.split(self.add_bias(both), 4, axis=1)

    def cell(self, c, i, o, f, g):
        c = self.sigmoid(f) * c + self.sigmoid(i) * np.tanh(g)
        return self.sigmoid(o) * np.tanh(c), c

    def run(self):
        zeros = np.zeros((self.x.shape[1], self.r.shape[1]), F)
        h, c = (zeros if state is None else state for state in (self.h0, self.c0))
        states = []
        for x in self.x:
            h, c = self.cell(c, *self.gates(x, h))
            states.append(h)
        return {"y": np.stack(states), "c": c}


OPS = {"dynamic_linear": DynamicLinear, "dynamic_lstm": DynamicLstm}
