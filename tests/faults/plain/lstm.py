"""The integer LSTM."""

import numpy as np

from faults.plain.base import F, Plain, centred, exact, integers


class Lstm(Plain):
    def to_16_bits(self, steps):
        return np.clip(np.rint(steps), -(2**15), 2**15 - 1).astype(np.int64)

    def sigmoid(self, real):
        return self.to_16_bits(2**15 / (1 + np.exp(-real)))

    def tanh(self, real):
        return self.to_16_bits(2**15 * np.tanh(real))

    def sums(self, x, hidden):
        """The real sums of the gates, on their grid."""
        bias, size = 0 if self.bias is None else self.bias.astype(np.int64), self.r.shape[1]
        from_input = self.integer_matmul(centred(x, self.x_zero_point), self.w.T) + bias
        from_state = self.integer_matmul(self.centred_state(hidden), self.r.T)
        terms = [
            (from_input, exact(self.x_scale) * exact(np.repeat(self.w_scale, size))),
            (from_state, exact(self.y_scale) * exact(np.repeat(self.r_scale, size))),
        ]
        return self.gate_codes(terms) / 2**12

    def centred_state(self, hidden):
        return centred(hidden, self.y_zero_point)

    def gate_codes(self, terms):
        return self.to_16_bits(self.divide(terms, 2.0**-12))

    def gates(self, sums):
        """Input, output, forget and cell."""
        *logistic, candidate = np.split(sums, 4, axis=1)
        return *map(self.sigmoid, logistic), self.tanh(candidate)

    def clipped(self, cell):
        reach = int(F(self.cell_clip) / self.cell_scale) or 2**15
        return np.clip(self.to_16_bits(cell), -reach, reach)

    def start(self):
        shape = self.x.shape[1], self.r.shape[1]
        hidden = np.full(shape, self.y_zero_point) if self.h0 is None else self.h0
        return hidden, np.zeros(shape, np.int64) if self.c0 is None else self.c0.astype(np.int64)

    def output(self, gate, cell):
        steps = self.divide([(gate * self.tanh(cell * self.cell_scale), 2.0**-30)], exact(self.y_scale))
        return integers(self.encode(steps, self.y_zero_point))

    def step(self, x, hidden, cell):
        i, o, f, g = self.gates(self.sums(x, hidden))
        cell = self.clipped(f * cell / 2**15 + i * g / 2**30 / self.cell_scale)
        return self.output(o, cell), cell

    def run(self):
        (hidden, cell), states = self.start(), []
        for x in self.x:
            hidden, cell = self.step(x, hidden, cell)
            states.append(hidden)
        return {"y": states, "c": cell}


OPS = {"qlstm": Lstm}
