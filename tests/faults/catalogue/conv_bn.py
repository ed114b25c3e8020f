"""Faults in training a convolution with its batch norm, and in folding the two."""

import numpy as np

from faults.catalogue.registry import fault
from faults.plain.base import F
from faults.plain.conv_bn import channels

BOTH = ("conv_bn", "fold_bn")


@fault(*BOTH)
class EpsilonOutsideTheRoot:
    def deviation(self, variance):
        return np.sqrt(variance) + F(self.eps)


@fault(*BOTH, named="epsilon-reset-to-1e-5")
class EpsilonFixedAtDefault:
    def setup(self):
        self.eps = 1e-5


@fault(*BOTH)
class EpsilonMissingFromFold:
    def gain(self):
        return self.gamma / np.sqrt(self.running_var)


@fault(*BOTH)
class SignOfGammaLost:
    def gain(self):
        return np.abs(super().gain())


@fault(*BOTH)
class LayerBiasDropped:
    def layer_bias(self):
        return np.zeros_like(self.gamma)


@fault(*BOTH)
class LayerBiasNotScaled:
    def folded_bias(self, k):
        return self.beta + self.layer_bias() - k * self.running_mean


@fault(*BOTH)
class ShiftLostWithoutLayerBias:
    def folded_bias(self, k):
        return np.zeros_like(k) if self.bias is None else super().folded_bias(k)


@fault("fold_bn", partly="factor-along-inputs")
class FoldedAlongInputs:
    def fold(self, w, k):
        return w * self.along(np.resize(k, w.shape[1]), 1, w.ndim)


@fault("fold_bn")
class GainRestartsInEachGroup:
    def fold(self, w, k):
        return super().fold(w, np.resize(k[: len(k) // self.groups], len(k)))


@fault("fold_bn")
class BatchNormLeftInPlace:
    batch_norms = 1


@fault("fold_bn", named="left-in-evaluation-mode")
class LeftInEvaluationMode:
    def setup(self):
        self.training = False


@fault("conv_bn")
class StatisticsMomentumSwapped:
    def setup(self):
        self.momentum = 1 - self.momentum


@fault("conv_bn", named="momentum-reset-to-0.9")
class StatisticsMomentumFixedAtDefault:
    def setup(self):
        self.momentum = 0.9


@fault("conv_bn", named="biased-running-variance")
class RunningVarianceBiased:
    def unbiased(self, variance, z):
        return variance


@fault("conv_bn")
class BesselCountsImagesAlone:
    def unbiased(self, variance, z):
        return variance * F(len(z) / max(len(z) - 1, 1))


@fault("conv_bn")
class NormalizedWithUnbiasedVariance:
    def statistics(self, z):
        return super().statistics(z)[0], self.deviation(self.unbiased(self.moments(z)[1], z))


@fault("conv_bn")
class VarianceFromMeanOfSquares:
    """Cancels where the mean is far from zero."""

    def moments(self, z):
        mean, _ = super().moments(z)
        return mean, self.total(z * z) / F(z[:, 0].size) - mean * mean


@fault("conv_bn")
class RunningMeanWithoutLayerBias:
    def track(self, z, mean, variance):
        super().track(z, mean - self.layer_bias(), variance)


@fault("conv_bn")
class UntrackedStatisticsTracked:
    def setup(self):
        self.track_running_stats = True


@fault("conv_bn", named="freezing-ignored")
class FreezeIgnored:
    def scheme(self, mode):
        return super().scheme("train" if mode == "frozen" else mode)


@fault("conv_bn")
class TrainingNeverResumes:
    def scheme(self, mode):
        self.stopped = getattr(self, "stopped", False) or mode != "train"
        return super().scheme("eval" if self.stopped else mode)


@fault("conv_bn")
class FrozenStatisticsStillMove:
    def step(self, x, grad, mode):
        row = super().step(x, grad, mode)
        if mode == "frozen":
            moved = super().step(x, grad, "train")
            row |= {name: moved[name] for name in ("running_mean", "running_var")}
        return row


@fault("conv_bn")
class FoldedGainCachedFromFirstStep:
    def gain(self):
        return vars(self).setdefault("cached", super().gain())


@fault("conv_bn")
class TwoPassIgnored:
    def setup(self):
        self.two_pass = False


@fault("conv_bn")
class ProductsNotUnfolded:
    def unfold(self, products, k):
        return super().unfold(products, np.ones_like(k))


@fault("conv_bn", named="zero-gamma-divides-in-training")
class ZeroGammaDividesByZero:
    def unfold(self, products, k):
        return super().unfold(products, k * (self.gamma != 0) if self.w_scale else k)


@fault("conv_bn")
class BitsIgnored:
    def setup(self):
        self.bits = 8


@fault("conv_bn")
class WeightsReachOneCodeLower:
    def weight_limits(self):
        low, high = super().weight_limits()
        return low - 1, high


@fault("conv_bn", named="gradient-not-masked")
class WeightGradientNeverMasked:
    def fake_quantize(self, w):
        return super().fake_quantize(w)[0], True


@fault("conv_bn")
class GammaDetachedInFold:
    def gain_gradient(self, dfolded):
        return np.zeros_like(self.gamma)


@fault("conv_bn")
class StatisticsDetached:
    def through_statistics(self, grad, unit):
        return 0


@fault("conv_bn")
class VarianceDetached:
    def through_statistics(self, grad, unit):
        return channels(self.total(grad) / F(grad[:, 0].size))


@fault("conv_bn")
class ReluGradientNotGated:
    def rectify(self, y, grad):
        return np.maximum(y, 0), grad


@fault("conv_bn")
class DilationIgnoredInInputGradient:
    def scatter(self, *arguments):
        dilation, self.dilation = self.dilation, 1
        dx, self.dilation = super().scatter(*arguments), dilation
        return dx
