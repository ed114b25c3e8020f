"""Faults in the integer LSTM."""

import numpy as np

from faults.catalogue.kernels import wrap
from faults.catalogue.registry import fault


@fault("qlstm")
class IntegerGatesInTorchOrder:
    def gates(self, sums):
        i, f, g, o = np.split(sums, 4, axis=1)
        return super().gates(np.concatenate([i, o, f, g], axis=1))


@fault("qlstm")
class ScaleOfFirstGateForAll:
    def setup(self):
        self.r_scale = [self.r_scale[0]] * 4


@fault("qlstm")
class StateNotCentred:
    def centred_state(self, hidden):
        return hidden


@fault("qlstm")
class StateStartsAtCodeZero:
    def start(self):
        hidden, cell = super().start()
        return hidden * (self.h0 is not None), cell


@fault("qlstm")
class GivenCellIgnored:
    def setup(self):
        self.c0 = None


@fault("qlstm")
class CellClipIgnored:
    def setup(self):
        self.cell_clip = 0


@fault("qlstm")
class CellWraps:
    def clipped(self, cell):
        return super().clipped(wrap(np.rint(cell).astype(np.int64), 16))


@fault("qlstm")
class CellScaleTakenAsTheUsual:
    def setup(self):
        self.cell_scale = 2**-11


@fault("qlstm")
class GateSumWraps:
    def gate_codes(self, terms):
        return wrap(np.rint(self.divide(terms, 2.0**-12)).astype(np.int64), 16)


@fault("qlstm")
class WideBiasCutTo32Bits:
    def setup(self):
        self.bias = None if self.bias is None else self.bias.astype(np.int32)


@fault("qlstm")
class HardSigmoidForTheGates:
    def sigmoid(self, real):
        return self.to_16_bits(2**15 * np.clip(real / 6 + 0.5, 0, 1))


@fault("qlstm")
class TanhOfOneWraps:
    def tanh(self, real):
        return wrap(np.rint(2**15 * np.tanh(real)).astype(np.int64), 16)


@fault("qlstm")
class IntegerOutputFromTheOldCell:
    def step(self, x, hidden, cell):
        return self.output(self.gates(self.sums(x, hidden))[1], cell), super().step(x, hidden, cell)[1]


@fault("qlstm")
class BatchSharesOneCell:
    def step(self, x, hidden, cell):
        return super().step(x, hidden, np.broadcast_to(cell[:1], cell.shape))
