"""Faults in softmax, the activation functions and layer normalization."""

import numpy as np

from faults.catalogue import codes, loops
from faults.catalogue.kernels import wrap
from faults.catalogue.registry import fault
from faults.plain.base import F, exact

FUNCTIONS = ("qsoftmax", "qactivation", "qlayer_norm")

fault("qactivation", "qlayer_norm", named="ties-away-from-zero")(codes.TiesAwayFromZero)
fault("qactivation", "qlayer_norm", named="ties-toward-positive")(codes.TiesUp)
fault("qactivation")(codes.InputZeroPointIgnored)
fault("qactivation")(codes.InputZeroPointReadAsSigned)
fault("qactivation")(codes.NarrowedToInt16BeforeClamping)
fault("qactivation", "qlayer_norm")(codes.HalfAddedToNegativesToo)
for change in (
    codes.CastTruncates,
    codes.TopCodeUnreachable,
    codes.Minus128Unreachable,
    codes.OverflowWraps,
    codes.LowerClampMissing,
    codes.ClampedBeforeZeroPoint,
    codes.NarrowRangeIgnored,
    codes.OutputZeroPointIgnored,
    codes.UnsignedCodesReadAsSigned,
    loops.TailDropped,
    loops.TailTruncates,
    loops.LastFullVectorSkipped,
    loops.IndexOf16Bits,
):
    fault(*FUNCTIONS)(change)


@fault("qsoftmax", "qlayer_norm")
class AlwaysAlongTheLastAxis:
    def setup(self):
        self.axis = -1


@fault("qsoftmax", "qlayer_norm")
class RowSumSkipsTheTail:
    def sum(self, terms):
        return terms[..., : terms.shape[-1] // 16 * 16 or None].sum(-1)


@fault("qsoftmax", "qlayer_norm")
class RowSumOfFirst4096:
    def sum(self, terms):
        return terms[..., :4096].sum(-1)


@fault("qsoftmax")
class SoftmaxBetaIgnored:
    def setup(self):
        self.beta = 1


@fault("qsoftmax")
class SoftmaxBetaTakenAsTemperature:
    def setup(self):
        self.beta = 1 / self.beta


@fault("qsoftmax")
class OutputScaleTakenAsOne256th:
    def setup(self):
        if not self.log and self.y_dtype != "int16":
            self.y_scale = 1 / 256


@fault("qsoftmax", partly="softmax-in-float32 log-softmax-in-float32")
class LargestNotSubtracted:
    def largest(self, rows):
        return 0

    def powers(self, exponents):
        return np.exp(F(exponents))


@fault("qsoftmax", partly="softmax-in-float32 log-softmax-in-float32")
class LargestOfTheWholeTensor:
    def largest(self, rows):
        return rows.max()

    def powers(self, exponents):
        return np.exp(F(exponents))


@fault("qsoftmax")
class DifferenceKeptIn8Bits:
    def exponents(self, rows):
        return wrap(rows - self.largest(rows), 8 * self.x.itemsize) * (exact(self.x_scale) * self.beta)


@fault("qsoftmax")
class PowersOf8Bits:
    def powers(self, exponents):
        return np.rint(np.exp(exponents) * 255) / 255


@fault("qsoftmax")
class PowersBelowExpMinus8Dropped:
    def powers(self, exponents):
        return np.where(exponents < -8, 0, np.exp(exponents))


@fault("qsoftmax")
class PowersOfTwo:
    def powers(self, exponents):
        return np.exp2(exponents)


@fault("qsoftmax")
class SumOfPowersInFloat16:
    def total(self, powers):
        return np.cumsum(powers, -1, dtype=np.float16)[..., -1:].astype(float)


@fault("qsoftmax")
class SumOfPowersSaturatesAt256:
    def total(self, powers):
        return np.minimum(super().total(powers), 256)


@fault("qsoftmax")
class SumNotResetBetweenRows:
    def total(self, powers):
        totals = super().total(powers)
        return np.cumsum(totals).reshape(totals.shape)


@fault("qsoftmax")
class ReciprocalOfSumHas12Bits:
    def shares(self, powers, total):
        return powers * np.floor(4096 / total) / 4096


@fault("qsoftmax")
class LogOfTheRoundedShare:
    def log_shares(self, exponents, total):
        return np.log(np.maximum(np.rint(np.exp(exponents) / total * 2**15), 1) / 2**15)


@fault("qsoftmax")
class LogOfSumRoundedApart:
    def log_shares(self, exponents, total):
        return exponents - np.rint(np.log(total) / exact(self.y_scale)) * exact(self.y_scale)


@fault("qactivation")
class TableLacksItsLastCode:
    def steps(self):
        return np.minimum(super().steps(), np.iinfo(self.dtype).max - 1 - self.x_zero_point)


@fault("qactivation")
class TableOf16BitsNotInterpolated:
    def steps(self):
        return super().steps() // 128 * 128 if self.dtype == "int16" else super().steps()


@fault("qactivation")
class LowestCodeCannotBeNegated:
    """An odd function is computed on |x|, which for the lowest code does not fit."""

    def tanh(self, x):
        return np.where(self.x == np.iinfo(self.dtype).min, -np.tanh(x), np.tanh(x))


@fault("qactivation")
class FunctionInFloat16:
    def real(self):
        return super().real().astype(np.float16).astype(float)


@fault("qactivation")
class SigmoidSaturatesAt6:
    def sigmoid(self, x):
        return np.where(np.abs(x) > 6, x > 0, super().sigmoid(x))


@fault("qactivation")
class TanhFromOverflowingPowers:
    def tanh(self, x):
        power = np.exp(F(2 * x)).astype(float)
        return np.where(np.isinf(power), 0, np.tanh(x))


@fault("qactivation")
class GateNotCappedAt6:
    def relu6(self, x):
        return np.maximum(x, 0)


@fault("qactivation")
class GateRoundedToInputSteps:
    def relu6(self, x):
        return np.rint(super().relu6(x) / exact(self.x_scale)) * exact(self.x_scale)


@fault("qactivation")
class HardSigmoidWithSlopeOfAFifth:
    def hard_sigmoid(self, x):
        return np.clip(x * (self.alpha or 0.2) + self.beta, 0, 1)


@fault("qactivation")
class HardSigmoidOffsetIgnored:
    def setup(self):
        self.beta = 0.5


@fault("qactivation")
class GeluAlwaysByTanh:
    def setup(self):
        self.approximate = "tanh"


@fault("qactivation")
class GeluNeverByTanh:
    def setup(self):
        self.approximate = "none"


@fault("qactivation")
class GeluBySigmoid:
    def normal(self, x):
        return self.sigmoid(1.702 * x)


@fault("qactivation")
class LeakyAsLargerOfTwo:
    """Right only for a slope of at most 1."""

    def leaky_relu(self, x):
        return np.maximum(x, x * self.alpha)


@fault("qactivation")
class LeakySignOfSlopeLost:
    def leaky_relu(self, x):
        return np.where(x < 0, x * abs(self.alpha), x)


@fault("qactivation")
class PositiveCodesCopied:
    def leaky_relu(self, x):
        return np.where(x < 0, x * self.alpha, self.steps() * exact(self.y_scale))


@fault("qactivation")
class SlopeZeroPointIgnored:
    def setup(self):
        self.slope_zero_point = 0


@fault("qactivation")
class FirstSlopeForAllChannels:
    def slopes(self):
        return super().slopes().flat[0]


@fault("qactivation")
class FirstSlopeScaleForAllChannels:
    def setup(self):
        self.slope_scale = np.ravel(self.slope_scale)[0]


@fault("qactivation", named="prelu-one-on-slope-grid")
class OneQuantizedLikeTheSlopes:
    def prelu(self, x):
        scale = exact(self.slope_scale).reshape(self.slope.shape if np.size(self.slope_scale) > 1 else ())
        one = np.minimum(np.rint(1 / scale), np.iinfo(self.slope.dtype).max - self.slope_zero_point)
        return x * np.where(x < 0, self.slopes(), one * scale)


@fault("qactivation")
class EluAlphaIgnored:
    def elu(self, x):
        return np.where(x < 0, np.expm1(x), x)


@fault("qactivation", named="int32-overflow-before-clamp")
class ExpOverflowsToTheLowestCode:
    def exp(self, x):
        return np.where(super().exp(x) / exact(self.y_scale) < 2**31, super().exp(x), -1e30)


@fault("qactivation")
class RsqrtOfZeroIsZero:
    def rsqrt(self, x):
        return np.where(x > 0, super().rsqrt(x), 0)


@fault("qactivation")
class RsqrtFromAnEstimateOf12Bits:
    def rsqrt(self, x):
        fraction, exponent = np.frexp(super().rsqrt(x))
        return np.ldexp(np.rint(fraction * 2**12), exponent - 12)


@fault("qlayer_norm")
class MeanRoundedToACode:
    def mean(self, rows):
        return np.rint(super().mean(rows))


@fault("qlayer_norm")
class MeanNotSubtracted:
    def mean(self, rows):
        return np.zeros((len(rows), 1))


@fault("qlayer_norm")
class FirstRowsMeanForAll:
    def mean(self, rows):
        return super().mean(rows)[:1]


@fault("qlayer_norm")
class RowVarianceUnbiased:
    def variance(self, rows, mean):
        return super().variance(rows, mean) * rows.shape[1] / max(rows.shape[1] - 1, 1)


@fault("qlayer_norm")
class RowVarianceRoundedToWholeSteps:
    def variance(self, rows, mean):
        return np.rint(super().variance(rows, mean))


@fault("qlayer_norm")
class SumOfSquaresOf32Bits:
    def variance(self, rows, mean):
        stored = rows + self.x_zero_point
        squares = wrap((stored**2).sum(1, keepdims=True), 32)
        return np.maximum(squares / rows.shape[1] - (mean + self.x_zero_point) ** 2, 0)


@fault("qlayer_norm")
class RowEpsilonOutsideTheRoot:
    def deviation(self, variance):
        return np.sqrt(variance) + self.eps


@fault("qlayer_norm")
class RowEpsilonFixedAtDefault:
    def setup(self):
        self.eps = 1e-5


@fault("qlayer_norm")
class RowEpsilonCountedInSteps:
    def setup(self):
        self.eps *= self.x_scale**2


@fault("qlayer_norm")
class ShiftedBeforeGamma:
    def affine(self, normal, gamma, beta):
        return (normal + beta) * gamma


@fault("qlayer_norm")
class SizeOfGammaAlone:
    def affine(self, normal, gamma, beta):
        return normal * np.abs(gamma) + beta


@fault("qlayer_norm")
class NormalizedValueRoundedTo16ths:
    def affine(self, normal, gamma, beta):
        return np.rint(normal * 16) / 16 * gamma + beta
