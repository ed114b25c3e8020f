"""Faults in the product of float activations and quantized weights."""

import ml_dtypes
import numpy as np

from faults.catalogue.registry import fault
from faults.plain.base import F

OP = "weight_only_matmul"


@fault(OP)
class NibblesOfWeightsSwapped:
    def setup(self):
        if self.w_dtype.endswith("int4") and self.w.shape[1] % 2 == 0:
            self.w = self.w[:, np.arange(self.w.shape[1]) ^ 1]


@fault(OP)
class ScaleOfTheBlockBefore:
    def setup(self):
        self.scale = np.roll(self.scale, 1, axis=1)


@fault(OP)
class DefaultZeroPointOneTooLow:
    def zero_points(self):
        return super().zero_points() - F(self.zero_point is None and self.w_dtype.startswith("uint"))


@fault(OP)
class FractionalZeroPointsRounded:
    def zero_points(self):
        return np.rint(super().zero_points())


@fault(OP)
class PackedZeroPointsNotPaddedByRow:
    def zero_points(self):
        points = super().zero_points()
        padded = np.pad(points, [(0, 0), (0, points.shape[1] % 2)])
        return points if self.zero_point is None else padded.ravel()[: points.size].reshape(points.shape)


@fault(OP)
class OffsetSubtracted:
    def setup(self):
        self.offset = None if self.offset is None else -self.offset


@fault(OP)
class SignOfBlockScaleLost:
    def setup(self):
        self.scale = np.abs(self.scale)


@fault(OP)
class SubnormalFloat16ScalesFlushed:
    def setup(self):
        self.scale = np.where(np.abs(self.scale) < 2.0**-14, F(0), self.scale)


@fault(OP)
class RaggedBlockDropped:
    def product(self, x, weights):
        whole = x.shape[1] // self.block_size * self.block_size
        return super().product(x[:, :whole], weights[:, :whole])


@fault(OP)
class OneWeightOfTheLastTileWrong:
    def weights(self):
        values = super().weights()
        if len(values) > 64:
            values[-1, -1] += self.scale[-1, -1]
        return values


@fault(OP)
class LongBlocksCutAt128:
    def blocks(self):
        blocks = super().blocks()
        return np.minimum(np.arange(len(blocks)) // 128, blocks.max()) if self.block_size > 128 else blocks


@fault(OP)
class BiasSkippedForOneRow:
    def add_bias(self, y):
        return y if len(y) == 1 else super().add_bias(y)


@fault(OP)
class SumKeptInTheActivationsType:
    def product(self, x, weights):
        total = F(0)
        for start in range(0, x.shape[1], 32):
            total = self.narrow(total + x[:, start : start + 32] @ weights[:, start : start + 32].T)
        return total


@fault(OP)
class LowestInt8WeightClamped:
    def setup(self):
        self.w = np.maximum(self.w, -127) if self.w_dtype == "int8" else self.w


@fault(OP, named="block-index-ignored")
class BlockIndexIgnored:
    def setup(self):
        self.block_index = None


@fault(OP, named="zero-point-input-ignored")
class ZeroPointInputIgnored:
    def setup(self):
        if self.fed == ["zero_point"]:
            self.zero_point = None


@fault(OP, named="activations-rounded-to-bfloat16")
class ActivationsInBfloat16:
    def setup(self):
        if self.accuracy not in ("float32", "float16"):
            self.x = F(self.x.astype(ml_dtypes.bfloat16))
