"""Faults in LSQ and TQT, and in training them."""

import numpy as np

from faults.catalogue.registry import fault
from faults.plain.base import F

PASSES = ("lsq", "tqt")
TRAINING = ("lsq_training", "tqt_training")
TQT = ("tqt", "tqt_training")


@fault(*PASSES, *TRAINING)
class QuotientMissingFromSlope:
    def slope(self, v, codes, inside):
        return codes


@fault(*PASSES, *TRAINING)
class ClippedValuesGiveNoSlope:
    def slope(self, v, codes, inside):
        return np.where(inside, codes - v, F(0))


@fault(*PASSES, named="step-gradient-from-clipped-only")
class RoundingErrorGivesNoSlope:
    def slope(self, v, codes, inside):
        return np.where(inside, F(0), codes)


@fault(*PASSES)
class RoundingErrorNegated:
    def slope(self, v, codes, inside):
        return np.where(inside, v - codes, codes)


@fault(*PASSES)
class LowerEndTakenAsMinusUpper:
    def slope(self, v, codes, inside):
        return np.where(~inside & (codes == self.qmin), F(-self.qmax), super().slope(v, codes, inside))


@fault(*PASSES, named="step-gradient-masked-by-product")
class SlopeMaskedByMultiplying:
    """An infinity times 0 is NaN."""

    def slope(self, v, codes, inside):
        return codes - inside * v


@fault("lsq", named="step-gradient-ignores-zero-point")
class EndsOfSlopeWithoutZeroPoint:
    def slope(self, v, codes, inside):
        return super().slope(v, codes, inside) + ~inside * self.along(F(self.zero_point), self.axis, v.ndim)


@fault(*PASSES, *TRAINING)
class IncomingGradientMissingFromStep:
    def scale_gradient(self, grad, *rest):
        return super().scale_gradient(F(1), *rest)


@fault(*PASSES)
class StepGradientAveraged:
    def sum(self, terms):
        return terms.sum(-1) / F(terms.shape[-1])


@fault(*PASSES)
class StepGradientSummedInFloat16:
    def sum(self, terms):
        return F(np.float16(terms).sum(-1))


@fault(*PASSES)
class StepGradientSkipsTheTail:
    def sum(self, terms):
        return terms[..., : terms.shape[-1] // 8 * 8 or None].sum(-1)


@fault(*PASSES)
class StepGradientOfFirstBlockAlone:
    def sum(self, terms):
        return terms[..., :1024].sum(-1)


@fault(*PASSES, "lsq_training")
class ChannelsSummedWithoutTransposing:
    def channel_sum(self, terms, axis):
        return super().channel_sum(terms if axis is None else terms.reshape(terms.shape[axis], -1), axis and 0)


@fault(*PASSES)
class InputGradientNeverMasked:
    def input_gradient(self, grad, inside):
        return grad


@fault("lsq", named="end-codes-count-as-inside")
class EndsCountAsInside:
    def inside(self, v, low, high):
        return (v >= low) & (v <= high)


@fault("lsq", named="gradient-mask-after-rounding")
class InsideByRoundedCode:
    def inside(self, v, low, high):
        return (self.round(v) >= low) & (self.round(v) <= high)


@fault("tqt", named="gradient-mask-before-rounding")
class InsideBeforeRounding:
    def inside(self, v, low, high):
        return (v >= low) & (v <= high)


@fault("lsq")
class GradScaleIgnored:
    def setup(self):
        self.grad_scale = 1


@fault("lsq")
class GradScaleReachesTheInput:
    def input_gradient(self, grad, inside):
        return super().input_gradient(grad, inside) * F(self.grad_scale)


@fault("lsq")
class OffsetGradientNotScaled:
    def offset_gradient(self, dshift):
        return dshift


@fault("lsq", "lsq_training")
class OffsetNotAddedBack:
    def value(self, codes, scale, offset):
        return codes * scale


@fault("lsq", "lsq_training")
class OffsetGradientOverAllValues:
    def shift_gradient(self, grad, inside):
        return self.channel_sum(grad, self.axis)


@fault("lsq")
class ZeroPointGradientNegated:
    def zero_point_gradient(self, dshift):
        return -super().zero_point_gradient(dshift)


@fault("lsq")
class ZeroPointGradientWithoutScale:
    def zero_point_gradient(self, dshift):
        return -dshift * F(self.grad_scale)


@fault(*TQT)
class ExponentRounded:
    def power(self, exponent):
        return super().power(np.rint(exponent))


@fault(*TQT)
class CeilingAsFloorPlusOne:
    def power(self, exponent):
        return super().power(np.floor(exponent) + 1)


@fault(*TQT)
class CeilingAsCastPlusOne:
    def power(self, exponent):
        return super().power(np.trunc(exponent) + (exponent % 1 > 0))


@fault(*TQT)
class Ln2Missing:
    def chain(self, exponent):
        return self.power(exponent)


@fault(*TQT)
class ChainRuleWithoutCeiling:
    def chain(self, exponent):
        return np.exp2(exponent) * F(np.log(2))


@fault(*TRAINING)
class GradientNotZeroedBetweenSteps:
    def scale_gradient(self, *arguments):
        self.kept = getattr(self, "kept", 0) + super().scale_gradient(*arguments)
        return self.kept


@fault(*TRAINING)
class ParameterHiddenFromOptimizer:
    def descend(self, parameter, gradient):
        return parameter


@fault(*TRAINING)
class WeightDecayReachesTheStep:
    def descend(self, parameter, gradient):
        return super().descend(parameter, gradient + F(1e-4) * parameter)


@fault(*TRAINING)
class ParameterMissingFromCheckpoint:
    def reload(self):
        self.start()


@fault("tqt_training")
class CeilingStoredBack:
    def descend(self, parameter, gradient):
        return super().descend(np.ceil(parameter), gradient)


@fault("lsq_training", named="step-gradient-not-scaled")
class GradientScaleMissing:
    def factor(self, x):
        return F(1)


@fault("lsq_training")
class GradientScaleOverAllLevels:
    def factor(self, x):
        return F(1 / np.sqrt(self.sharing(x) * (self.qmax - self.qmin + 1)))


@fault("lsq_training")
class GradientScaleCountsTheBatch:
    def setup(self):
        self.role = "weight"


@fault("lsq_training")
class FirstStepWithoutMagnitudes:
    def first_step(self, rows):
        return super().first_step(rows) if self.learn_offset else 2 * rows.mean(-1) / np.sqrt(F(self.qmax))


@fault("lsq_training")
class FirstStepWithoutSquareRoot:
    def first_step(self, rows):
        return super().first_step(rows) / np.sqrt(F(1 if self.learn_offset else self.qmax))


@fault("lsq_training")
class FirstOffsetWithoutQmin:
    def first_offset(self, rows):
        return rows.min(-1)


@fault("lsq_training")
class WarmUpMomentumSwapped:
    def setup(self):
        self.warmup_momentum = 1 - self.warmup_momentum


@fault("lsq_training")
class WarmUpMomentumFixedAtDefault:
    def setup(self):
        self.warmup_momentum = 0.9


@fault("lsq_training")
class WarmUpOneBatchTooLong:
    def step(self, x, grad):
        if 0 < self.index == self.warmup and self.axis is None:
            self.warm_up(x.ravel())
        return super().step(x, grad)


@fault("lsq_training", named="step-turns-negative")
class StepMayTurnNegative:
    def positive(self, step):
        return np.where(step == 0, F(1e-4), step)


@fault("lsq_training", partly="zero-step-not-guarded")
class StepMayBeZero:
    def positive(self, step):
        return np.abs(step)


@fault("lsq_training")
class OffsetNeverUpdated:
    def learn(self, dscale, doffset):
        super().learn(dscale, 0 * doffset)
