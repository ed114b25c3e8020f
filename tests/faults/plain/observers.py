"""Observers of the extremes, alone and on several ranks, and the passive one."""

import numpy as np

from faults.plain.base import F, Plain, by_channel, integers, wide


class Stream(Plain):
    """Takes each batch after its events, and reports after it."""

    enabled = training = True
    #: None until a batch has been seen.
    state = None

    def disable(self):
        self.enabled = False

    def enable(self):
        self.enabled = True

    def eval(self):
        self.training = False

    def train(self):
        self.training = True

    def reload(self):
        """A checkpoint holds all the state."""

    def empty(self):
        self.batch = self.batch.ravel()[:0]

    def run(self):
        rows = []
        for index, batch in enumerate(self.x):
            self.index, self.batch = index, batch
            for event in self.events[index] if self.events else ():
                getattr(self, event)()
            rows.append(self.step())
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


class Observer(Stream):
    def hold_zero(self, low, high):
        return np.minimum(low, 0), np.maximum(high, 0)

    def affine(self, low, high):
        scale = np.where(high == low, F(1), (high - low) / (self.qmax - self.qmin))
        return scale, self.round(self.qmin - low / scale)

    def centre(self):
        return (self.qmin + self.qmax + 1) // 2

    def around_zero(self, low, high):
        return np.maximum(-low, high) / (self.qmax - self.centre()), np.full(np.shape(low), self.centre())

    def parameters(self, low, high):
        ends = self.hold_zero(wide(low), wide(high))
        scale, zero_point = self.around_zero(*ends) if self.symmetric else self.affine(*ends)
        return F(scale), integers(zero_point)

    def forward(self, scale, zero_point):
        """The grid that training quantizes on."""
        return scale, zero_point

    def report(self, low, high):
        names, grid = ("scale", "zero_point", "forward_scale", "forward_zero_point"), self.parameters(low, high)
        return dict(zip(names, (*grid, *self.forward(*grid)), strict=True))


class MinMax(Observer):
    momentum = group_size = None

    def rows(self, batch):
        rows = by_channel(batch, self.axis)
        return rows.reshape(len(rows), -1, self.group_size) if self.group_size else rows

    def extremes(self, rows):
        return np.stack([rows.min(-1, initial=np.inf), rows.max(-1, initial=-np.inf)])

    def first(self, new):
        return new

    def widen(self, old, new):
        return np.stack([np.minimum(old[0], new[0]), np.maximum(old[1], new[1])])

    def average(self, old, new):
        return F(self.momentum) * old + F(1 - self.momentum) * new if self.momentum else new

    def update(self, old, new):
        if old is None:
            return self.first(new)
        return self.widen(old, new) if self.momentum is None else self.average(old, new)

    def step(self):
        new = self.extremes(self.rows(self.batch))
        if self.enabled and self.training and self.batch.size:
            self.state = self.update(self.state, new)
        low, high = self.extremes(self.rows(self.batch)[..., :0]) if self.state is None else self.state
        return {"min": low, "max": high, **self.report(low, high)}


class Synchronized(MinMax):
    def rows(self, batch):
        return batch.reshape(self.x.shape[1], batch.size // self.x.shape[1])

    def all_reduce(self, low, high):
        return low.min(), high.max()

    def extremes(self, rows):
        return np.stack([np.broadcast_to(end, len(rows)) for end in self.all_reduce(*super().extremes(rows))])


class Passive(Stream):
    def given(self, index):
        return np.resize(F(self.scale), len(self.x))[index], np.resize(self.zero_point, len(self.x))[index]

    def set(self, scale, zero_point):
        self.state = scale, zero_point

    def forward(self, scale, zero_point):
        return F(self.encode(self.batch / scale, zero_point) - zero_point) * scale

    def step(self):
        if self.index == 0 or self.given(self.index) != self.given(self.index - 1):
            self.set(*self.given(self.index))
        return {"scale": self.state[0], "zero_point": self.state[1], "y": self.forward(*self.state)}


OPS = {"observe_minmax": MinMax, "observe_ema": MinMax, "observe_sync": Synchronized, "observe_passive": Passive}
