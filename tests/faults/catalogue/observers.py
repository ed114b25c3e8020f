"""Faults in observers: their state, their switches and the parameters that they derive."""

import numpy as np

from faults.catalogue.registry import fault
from faults.plain.base import F

EXTREMES = ("observe_minmax", "observe_ema")
RANKED = (*EXTREMES, "observe_sync")
ALL = (*RANKED, "observe_histogram")
AVERAGING = ("observe_ema", "observe_sync")


@fault(*ALL, named="disabling-ignored")
class DisableIgnored:
    def disable(self):
        pass


@fault(*ALL)
class EnableIgnored:
    def enable(self):
        pass


@fault(*ALL, named="observes-in-evaluation-mode")
class ObservesInEvaluation:
    def eval(self):
        pass


@fault(*EXTREMES, named="training-mode-enables-observer")
class TrainAlsoEnables:
    def train(self):
        self.training = self.enabled = True


@fault(*EXTREMES)
class EnableResets:
    def enable(self):
        self.enabled, self.state = True, None


@fault(*ALL, named="state-lost-on-reload")
class StateMissingFromCheckpoint:
    def reload(self):
        self.state = None


@fault(*EXTREMES, "observe_histogram")
class EmptyBatchSeenAsZero:
    def empty(self):
        self.batch = np.zeros(1, F)


@fault("observe_minmax", named="batch-range-holds-zero")
@fault(*AVERAGING)
class StateStartsAtZero:
    def first(self, new):
        return self.update(np.zeros_like(new), new)


@fault(*RANKED)
class LatestBatchAlone:
    def update(self, old, new):
        return new


@fault(*EXTREMES)
class ZeroStateTakenAsUnset:
    def update(self, old, new):
        return super().update(old if old is not None and old.any() else None, new)


@fault("observe_minmax")
class MinimumUpdatedOnlyIfMaximumIsNot:
    """`else if` for `if`."""

    def widen(self, old, new):
        low, high = super().widen(old, new)
        return np.stack([np.where(new[1] > old[1], old[0], low), high])


@fault(*EXTREMES)
class MaximumStartsAtFltMin:
    """The smallest positive float, taken for the lowest."""

    def extremes(self, rows):
        return np.stack([rows.min(-1, initial=np.inf), rows.max(-1, initial=np.finfo(F).tiny)])


@fault(*EXTREMES)
class ExtremesSkipTheTail:
    def extremes(self, rows):
        return super().extremes(rows[..., : rows.shape[-1] // 8 * 8 or None])


@fault(*EXTREMES, named="nan-skipped")
class NanSkipped:
    def extremes(self, rows):
        return np.stack([np.fmin.reduce(rows, -1, initial=np.inf), np.fmax.reduce(rows, -1, initial=-np.inf)])


@fault(*EXTREMES)
class ChannelsSplitWithoutTransposing:
    def rows(self, batch):
        return batch.reshape(super().rows(batch).shape)


@fault(*EXTREMES)
class OneRangeForAllChannels:
    def rows(self, batch):
        return np.broadcast_to(batch.ravel(), (*super().rows(batch).shape[:-1], batch.size))


@fault("observe_ema")
class GroupsStrided:
    def rows(self, batch):
        rows = super().rows(batch)
        return rows.reshape(len(rows), self.group_size, -1).swapaxes(1, 2) if self.group_size else rows


@fault(*AVERAGING)
class MomentumSwapped:
    def average(self, old, new):
        return F(1 - self.momentum) * old + F(self.momentum) * new


@fault(*AVERAGING)
class MomentumFixedAtDefault:
    def setup(self):
        self.momentum = self.momentum and 0.9


@fault("observe_ema")
class AverageKeptInFloat16:
    def average(self, old, new):
        return F(np.float16(super().average(old, new)))


@fault("observe_ema")
class AverageOfRunningExtremes:
    def average(self, old, new):
        return super().average(old, self.widen(old, new))


@fault(*ALL)
class RangeNotWidenedToZero:
    def hold_zero(self, low, high):
        return low, high


@fault(*RANKED)
class ScaleOverLevelsNotSteps:
    def affine(self, low, high):
        scale = (high - low) / (self.qmax - self.qmin + 1)
        return scale, np.minimum(self.round(self.qmin - low / scale), self.qmax)


@fault(*EXTREMES, named="truncated")
@fault("observe_sync")
class ZeroPointTruncated:
    def round(self, steps):
        return np.trunc(steps)


@fault(*ALL)
class ZeroPointWithoutQmin:
    def affine(self, low, high):
        scale, zero_point = super().affine(low, high)
        return scale, zero_point - self.qmin


@fault(*EXTREMES, named="range-width-overflows")
class WidthOverflows:
    def affine(self, low, high):
        return super().affine(F(low), F(high))


@fault(*EXTREMES)
class ScaleAtLeastOneMillionth:
    def parameters(self, low, high):
        scale, zero_point = super().parameters(low, high)
        return np.maximum(scale, F(1e-6)), zero_point


@fault(*RANKED, named="symmetric-range-treated-as-affine")
@fault("observe_histogram")
class SymmetricIgnored:
    def setup(self):
        self.symmetric = False


@fault(*RANKED)
class SymmetricFromMaximumAlone:
    def around_zero(self, low, high):
        return super().around_zero(0 * low, high)


@fault(*RANKED, named="symmetric-scale-over-half-the-steps")
class SymmetricOverHalfTheRange:
    def around_zero(self, low, high):
        return np.maximum(-low, high) / ((self.qmax - self.qmin) / 2), super().around_zero(low, high)[1]


@fault(*EXTREMES)
class UnsignedCentreRoundedDown:
    def centre(self):
        return self.qmax // 2 if self.qmin == 0 else 0


@fault(*ALL)
class ParametersForTheWholeType:
    def setup(self):
        self.qmin, self.qmax = self.type_limits()


@fault(*ALL)
class ForwardGridOneBatchLate:
    def forward(self, *grid):
        stale, self.last = getattr(self, "last", grid), grid
        return stale


@fault("observe_sync", named="ranks-not-synchronized")
class RanksNotJoined:
    def all_reduce(self, low, high):
        return low, high


@fault("observe_sync")
class RankZeroBroadcast:
    def all_reduce(self, low, high):
        return low[0], high[0]


@fault("observe_sync", named="extremes-averaged-over-ranks")
class RanksAveraged:
    def all_reduce(self, low, high):
        return low.mean(), high.mean()


@fault("observe_sync")
class MaxReducesBothEnds:
    def all_reduce(self, low, high):
        return low.max(), high.max()


@fault("observe_sync")
class OddRankLeftOut:
    """A pairwise tree that takes the number of ranks to be even."""

    def all_reduce(self, low, high):
        return super().all_reduce(*(end[: len(end) // 2 * 2 or 1] for end in (low, high)))


@fault("observe_sync")
class JoinedAfterAveraging:
    def all_reduce(self, low, high):
        return low, high

    def update(self, old, new):
        self.own = super().update(getattr(self, "own", None), new)
        return np.stack([np.full_like(new[0], self.own[0].min()), np.full_like(new[1], self.own[1].max())])


@fault("observe_passive")
class LaterParametersIgnored:
    def set(self, scale, zero_point):
        self.state = self.state or (scale, zero_point)


@fault("observe_passive")
class OnlyTheScaleIsSetAnew:
    def set(self, scale, zero_point):
        self.state = scale, self.state[1] if self.state else zero_point


@fault("observe_passive", named="state-lost-on-reload")
class ReloadRestoresTheFirstParameters:
    def reload(self):
        self.state = self.given(0)


@fault("observe_passive")
class DisableStopsQuantizing:
    def forward(self, scale, zero_point):
        return super().forward(scale, zero_point) if self.enabled else self.batch


@fault("observe_passive")
class ForwardWithoutZeroPoint:
    def forward(self, scale, zero_point):
        return super().forward(scale, 0)
