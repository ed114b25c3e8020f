"""Faults in training a whole model, in what happens between its batches, and in exporting it."""

import numpy as np

from faults.catalogue.registry import fault
from faults.plain.base import F

TRAINING, LIFECYCLE, EXPORT = "qat_training", "qat_lifecycle", "export"


@fault(TRAINING, LIFECYCLE)
class RoundingStopsTheGradient:
    def through_quantizer(self, place, grad):
        return 0 * grad


@fault(TRAINING)
class WeightQuantizerStopsTheGradient:
    def weight_gradient(self, layer, grad, x):
        return super().weight_gradient(layer, grad, x) * (self.stage == "float")


@fault(TRAINING)
class GradientNotDividedByScale:
    def through_quantizer(self, place, grad):
        return super().through_quantizer(place, grad) * self.grid(place)[0]


@fault(TRAINING, named="gradient-not-masked")
class ClippedActivationsKeepTheirGradient:
    def through_quantizer(self, place, grad):
        return grad


@fault(TRAINING)
class MaskIgnoresZeroPoint:
    def through_quantizer(self, place, grad):
        return grad * (self.unrounded[place] >= 0)


@fault(TRAINING)
class FloatWeightsOverwritten:
    """An update of less than half a step is then lost."""

    def quantized_weights(self, layer, w):
        self.state["tensors"][f"{layer.name}.w"] = quantized = super().quantized_weights(layer, w)
        return quantized


@fault(TRAINING)
class QuantizedWeightsCached:
    def quantized_weights(self, layer, w):
        first = vars(layer).setdefault("first", w) if self.stage == "on" else w
        return super().quantized_weights(layer, first)


@fault(TRAINING, LIFECYCLE)
class OptimizerHoldsTheUnpreparedModel:
    def descend(self, name, gradient):
        if self.stage == "float":
            super().descend(name, gradient)


@fault(TRAINING)
class PreparedBiasesDoNotLearn:
    def descend(self, name, gradient):
        super().descend(name, gradient * (self.stage == "float" or not name.endswith("bias")))


@fault(TRAINING)
class OptimizerLosesItsMomentum:
    def descend(self, name, gradient):
        self.velocities.clear()
        super().descend(name, gradient)


@fault(TRAINING, LIFECYCLE)
class ObserversStopAfterFirstBatch:
    def observes(self, place):
        return False


@fault(TRAINING)
class WeightsGetTwoBits:
    def weight_scale(self, w):
        return super().weight_scale(w) * F(127 / 1.5)


class SlowObservers:
    """No fault: with this momentum the ranges lag, and a short run misses its goal."""

    def old_share(self):
        return 0.99


@fault(TRAINING)
class EvaluationReturnsCodes(SlowObservers):
    def evaluate(self, x):
        y = super().evaluate(x)
        return y if self.stage == "float" else y / self.grid(f"{self.model[-1].name}.y")[0]


@fault(TRAINING)
class EvaluationOverflows(SlowObservers):
    def evaluate(self, x):
        return super().evaluate(x) * F(1 if self.stage == "float" else np.inf)


@fault(TRAINING)
class EvaluationForgetsTheRanges(SlowObservers):
    def evaluate(self, x):
        self.state["ranges"] = dict.fromkeys(self.state["ranges"], F([0, 255]))
        return super().evaluate(x)


@fault(TRAINING, named="float-weights-kept")
class FileKeepsFloatWeightsToo:
    def file_size(self):
        return super().file_size() + self.weights.nbytes


@fault(TRAINING)
class CodesSavedInThreeCopies:
    def file_size(self):
        return super().file_size() + self.weights.size * 2


# Between the batches.


@fault(LIFECYCLE, named="observes-in-evaluation-mode")
class ModeDoesNotStopObservers:
    def observes(self, place):
        return place not in self.state["disabled"]


@fault(LIFECYCLE)
class TestingMovesObservers:
    def one_pass(self, stage, x):
        super().one_pass(stage, x)
        if stage == "test":
            place = f"{self.model[-1].name}.y"
            self.state["ranges"][place] = self.average(
                self.state["ranges"][place], self.extremes(self.unrounded[place])
            )


@fault(LIFECYCLE)
class ValidationTakesAnOptimizerStep:
    def one_pass(self, stage, x):
        y = super().one_pass(stage, x)
        for name, gradient in self.gradients(y).items() if stage == "validate" else ():
            self.descend(name, gradient)


@fault(LIFECYCLE)
class ModeNotRestoredAfterValidation:
    def step(self, x, labels):
        self.steps = vars(self).get("steps", 0) + 1
        return super().step(x, labels)

    def forward(self, x):
        self.training &= vars(self).get("steps", 0) < 2
        return super().forward(x)


@fault(LIFECYCLE, named="disabling-ignored")
class SwitchNeverRead:
    def observes(self, place):
        return self.training


@fault(LIFECYCLE)
class OneSwitchForAllObservers:
    def observes(self, place):
        return self.training and not self.state["disabled"]


@fault(LIFECYCLE, named="freezing-ignored")
class FusedNormsNotFrozen:
    def freeze(self):
        pass


@fault(LIFECYCLE)
class FreezingStopsObserversToo:
    def observes(self, place):
        return super().observes(place) and not self.state["frozen"]


@fault(LIFECYCLE)
class FreezingStopsLearning:
    def descend(self, name, gradient):
        super().descend(name, gradient * (not self.state["frozen"]))


class Forgets:
    def checkpoint(self):
        return {name: part for name, part in super().checkpoint().items() if name != self.forgotten}


@fault(LIFECYCLE)
class CheckpointLacksRanges(Forgets):
    forgotten = "ranges"


@fault(LIFECYCLE)
class CheckpointLacksWeightScales(Forgets):
    forgotten = "weight_scales"


@fault(LIFECYCLE, named="freezing-not-in-checkpoint")
class CheckpointLacksFreezing(Forgets):
    forgotten = "frozen"


@fault(LIFECYCLE, named="switches-not-in-checkpoint")
class CheckpointLacksSwitches(Forgets):
    forgotten = "disabled"


@fault(LIFECYCLE)
class CheckpointInHalfPrecision:
    def checkpoint(self):
        saved = super().checkpoint()
        return saved | {"ranges": {place: F(np.float16(ends)) for place, ends in saved["ranges"].items()}}


# Export.


class Rewrites:
    """Each entry of the file with this `ending` goes through `entry`."""

    def saved(self, file):
        return {name: self.entry(item) if name.endswith(self.ending) else item for name, item in file.items()}


@fault(EXPORT)
class FileLacksZeroPoints(Rewrites):
    ending = ".y"

    def entry(self, grid):
        return grid[0], F(0)


@fault(EXPORT)
class ScalesSavedAsShortText(Rewrites):
    ending = ".y"

    def entry(self, grid):
        return F(f"{grid[0]:.4f}"), grid[1]


@fault(EXPORT)
class WeightScalesSavedInHalfPrecision(Rewrites):
    ending = ".w"

    def entry(self, weights):
        return weights[0], F(np.float16(weights[1]))


@fault(EXPORT)
class OnlyFirstWeightScaleSaved(Rewrites):
    ending = ".w"

    def entry(self, weights):
        return weights[0], np.full_like(weights[1], weights[1][0])


@fault(EXPORT)
class WeightsSavedAsUnsigned(Rewrites):
    ending = ".w"

    def entry(self, weights):
        return weights[0] % 256, weights[1]


@fault(EXPORT)
class FiltersSavedChannelsLast(Rewrites):
    ending = ".w"

    def entry(self, weights):
        return np.moveaxis(weights[0], 1, -1).reshape(weights[0].shape), weights[1]


@fault(EXPORT)
class FileLacksBiases(Rewrites):
    ending = ".bias"

    def entry(self, bias):
        return 0 * bias


@fault(EXPORT)
class RuntimeFlattensChannelsLast:
    def loaded_output(self, file, x):
        self.integer_flattened = lambda codes: np.moveaxis(codes, 1, -1).reshape(len(codes), -1)
        return self.infer(file, x)


@fault(EXPORT)
class BatchSizeTracedAsConstant:
    def loaded_output(self, file, x):
        return self.infer(file, x[:1])


@fault(EXPORT)
class FloatModelExported:
    def loaded_output(self, file, x):
        self.stage, self.training = "float", False
        return self.forward(x)


@fault(EXPORT)
class ExportedWhileObserving:
    def loaded_output(self, file, x):
        self.observes = lambda place: True
        return self.forward(x)


@fault(EXPORT)
class OutputLeftAsCodes:
    def loaded_output(self, file, x):
        scale, zero_point = file[f"{self.model[-1].name}.y"]
        return self.infer(file, x) / scale + zero_point


@fault(EXPORT)
class DeadBeforeAndAfter:
    """Its weights are cast to integers before they are scaled."""

    def converted_weights(self, layer):
        codes, scale = super().converted_weights(layer)
        return 0 * codes, scale


@fault(EXPORT)
class NotANumberBeforeAndAfter:
    def infer(self, file, x):
        return super().infer(file, x) * np.nan
