"""Faults in preparing a whole model for training, and in converting it to integers."""

import numpy as np

from faults.catalogue.registry import fault
from faults.plain.base import F, wide

PARITY = "qat_parity"


@fault(PARITY, "qat_training", "qat_lifecycle", "export")
class LastWeightsNotQuantized:
    def quantizes(self, place):
        return super().quantizes(place) and place != f"{self.model[-1].name}.w"


@fault(PARITY)
class QuantizersCannotBeSwitchedOff:
    def quantized_weights(self, layer, w):
        scale = self.along(self.weight_scale(w), 0, w.ndim)
        return (
            self.fake_quantize(w, scale, 0, -127, 127) if self.stage == "off" else super().quantized_weights(layer, w)
        )


@fault(PARITY)
class ActivationsOnlyObserved:
    def activation(self, place, values):
        super().activation(place, values)
        return values


@fault(PARITY)
class EvaluationSkipsFakeQuantization:
    def activation(self, place, values):
        quantized = super().activation(place, values)
        return quantized if self.training else values


@fault(PARITY)
class FakeQuantizerDoesNotClip:
    def fake_quantize(self, values, scale, zero_point, low, high):
        return F(np.rint(values / scale) * scale)


@fault(PARITY, "qat_training")
class FakeQuantizerTruncates:
    def round(self, steps):
        return np.floor(steps)


@fault(PARITY)
class ObserverSeesLastBatchToo:
    def observes(self, place):
        return True


@fault(PARITY)
class MomentumOnNewRange:
    def average(self, old, new):
        return new if old is None else F(0.1) * old + F(0.9) * new


@fault(PARITY, "qat_training", "export")
class RangeAveragedFromZero:
    def average(self, old, new):
        return super().average(0 * new if old is None else old, new)


@fault(PARITY)
class ObserverSeesFirstSampleOnly:
    def extremes(self, values):
        return super().extremes(values[0])


@fault(PARITY, "qat_training")
class OneObserverForAllLayers:
    def observe(self, place, values):
        super().observe("shared", values)
        self.state["ranges"][place] = self.state["ranges"]["shared"]


@fault(PARITY, "qat_training", "export")
class RangeTakenForScale:
    def grid(self, place):
        scale, zero_point = super().grid(place)
        return scale * F(255), zero_point


@fault(PARITY)
class FixedGridForEveryActivation:
    """It says so, too. The step is that of unquantized integers."""

    def grid(self, place):
        return F(16), F(128)

    def note(self, place, scale, zero_point, scheme=None):
        super().note(place, scale, zero_point, [0, 255, 0, 0, 2, 0] if scheme and place.endswith(".y") else scheme)


@fault(PARITY)
class QuantizedBeforeRelu:
    def finished(self, layer, y):
        y = self.activation(f"{layer.name}.y", y)
        return np.maximum(y, 0) if layer.relu else y


@fault(PARITY)
class ReluLostInFusion:
    def finished(self, layer, y):
        return super().finished(layer, y) if self.stage == "float" else self.activation(f"{layer.name}.y", y)


@fault(PARITY)
class WeightScaleFromUnfoldedWeights:
    def quantized_weights(self, layer, w):
        self.raw = self.tensor(layer, "w")
        return super().quantized_weights(layer, w)

    def weight_scale(self, w):
        return super().weight_scale(self.raw if self.raw.shape == w.shape else w)


@fault(PARITY)
class WeightScaleFromMaximumOnly:
    def weight_scale(self, w):
        return np.abs(w.reshape(len(w), -1).max(1)) / F(127)


@fault(PARITY)
class GainNotDividedOutAgain:
    def unfolded(self, layer, y):
        return (
            super().unfolded(layer, y) if self.stage == "float" else y + self.by_channel(self.tensor(layer, "bias"), y)
        )


@fault(PARITY, named="biased-running-variance")
class ModelKeepsBiasedVariance:
    def kept_variance(self, variance, count):
        return variance


@fault(PARITY, "qat_lifecycle")
class PreparedNormIgnoresEvaluation:
    def uses_batch_statistics(self):
        return self.stage != "float" or self.training


@fault(PARITY, "qat_lifecycle")
class PreparedNormKeepsNoStatistics:
    def update(self, name, new):
        if self.stage == "float":
            super().update(name, new)


# Conversion.


@fault(PARITY)
class ConvertedScaleOffByOneCode:
    def converted_grid(self, place):
        scale, zero_point = self.grid(place)
        return scale * F(255 / 256), zero_point


@fault(PARITY)
class ConversionDropsZeroPoints:
    def converted_grid(self, place):
        return self.grid(place)[0], F(0)


@fault(PARITY)
class ConvertedWithInitialStatistics:
    def convert(self):
        trained = self.state
        self.build("on")
        self.state |= {name: trained[name] for name in ("ranges", "weight_scales")}
        return super().convert()


@fault(PARITY)
class ConvertedWeightsNotFolded:
    def converted_weights(self, layer):
        w = self.tensor(layer, "w")
        return self.codes(w, self.along(self.weight_scale(w), 0, w.ndim), 0, -127, 127), self.weight_scale(w)


@fault(PARITY)
class ConvertedWithOneWeightScale:
    def converted_weights(self, layer):
        w = self.folded_weights(layer)
        scale = self.weight_scale(w).max()
        return self.codes(w, scale, 0, -127, 127), np.full(len(w), scale)


@fault(PARITY)
class ConvertedBiasNotFolded:
    def integer_bias(self, layer, x_scale, w_scale):
        return np.rint(self.tensor(layer, "bias") / (x_scale * w_scale))


@fault(PARITY)
class ConvertedBiasInWeightSteps:
    def integer_bias(self, layer, x_scale, w_scale):
        return super().integer_bias(layer, 1, w_scale)


@fault(PARITY)
class ConvertedBiasInEightBits:
    def integer_bias(self, layer, x_scale, w_scale):
        return np.clip(super().integer_bias(layer, x_scale, w_scale), -128, 127)


@fault(PARITY, "qat_lifecycle")
class LinearLayersLeftInFloat:
    def on_integers(self, layer):
        return layer.type != "linear"


@fault(PARITY)
class ConvertedKernelIgnoresZeroPoint:
    def integer_sums(self, layer, codes, zero_point, w):
        return super().integer_sums(layer, codes, 0, w)


@fault(PARITY)
class ConvertedPaddingIsCodeZero:
    def integer_sums(self, layer, codes, zero_point, w):
        return self.product(layer, wide(codes) - zero_point, wide(w), fill=-zero_point)


@fault(PARITY)
class ConvertedGroupsAllReadTheFirst:
    def integer_sums(self, layer, codes, zero_point, w):
        first = np.tile(codes[:, : w.shape[1]], (1, layer.groups, 1, 1)) if layer.type == "conv" else codes
        return super().integer_sums(layer, first, zero_point, w)


@fault(PARITY)
class ConvertedSumTakesOneScale:
    def integer_sum(self, first, second):
        return super().integer_sum(first, (second[0], first[1], second[2]))


@fault(PARITY)
class ConvertedSumForgetsOneZeroPoint:
    def integer_sum(self, first, second):
        return super().integer_sum(first, (*second[:2], 0))


@fault(PARITY)
class ConvertedFlattenIsChannelsLast:
    def integer_flattened(self, codes):
        return super().integer_flattened(np.moveaxis(codes, 1, -1))


@fault(PARITY)
class ConvertedCodesWrap:
    def requantized(self, layer, real, scale, zero_point):
        return (np.rint((np.maximum(real, 0) if layer.relu else real) / scale) + zero_point) % 256


class OutputQuantizedAtConversion:
    """No fault: the last layer trains in float, and its observer gives conversion a grid."""

    def activation(self, place, values):
        if self.quantizes(place) and place == f"{self.model[-1].name}.y":
            self.observe(place, values)
            return values
        return super().activation(place, values)

    def converted_grid(self, place):
        return self.added_grid(*self.grid(place)) if place == f"{self.model[-1].name}.y" else self.grid(place)

    def added_grid(self, scale, zero_point):
        return scale, zero_point


@fault(PARITY)
class AddedQuantizerNeverCalibrated(OutputQuantizedAtConversion):
    def added_grid(self, scale, zero_point):
        return F(1), F(0)


@fault(PARITY)
class AddedQuantizerTakesRangeForScale(OutputQuantizedAtConversion):
    """Every output is 0."""

    def added_grid(self, scale, zero_point):
        return scale * F(1e3), zero_point


@fault(PARITY)
class AddedQuantizerIsUnsigned(OutputQuantizedAtConversion):
    def added_grid(self, scale, zero_point):
        return scale, F(0)
