"""Faults in block formats."""

import numpy as np

from faults.catalogue.registry import fault
from faults.plain.base import F
from faults.plain.block_layouts import field
from faults.plain.blocks import E4M3

BOTH = ("block_quantize", "block_dequantize")


@fault(*BOTH)
class BlockNibblesSwapped:
    def first_in_high_nibble(self):
        return super().first_in_high_nibble() != (self.bits == 4)


@fault(*BOTH)
class BlockCodesInTwosComplement:
    def stored_bias(self):
        return 0


@fault(*BOTH)
class GgufNibblesInPairs:
    def layout(self):
        return super().layout() | {"codes": field(32, 2, 4, 1)} if self.format == "q4_0" else super().layout()


@fault(*BOTH)
class SubScaleTopBitsSwapped:
    def layout(self):
        if self.format not in ("q4_k", "q5_k"):
            return super().layout()
        places = super().layout()["sub_scale"]
        return super().layout() | {"sub_scale": np.vstack([places[:4], places[4:, [0, 1, 2, 3, 5, 4]]])}


@fault(*BOTH)
class ShortBlockTakesScaleBefore:
    def spread(self, values):
        columns = np.arange(self.numbers.shape[1])
        short = (columns >= len(columns) - len(columns) % self.block_size) & (columns >= self.block_size)
        return values.ravel()[self.numbers - short]


@fault(*BOTH)
class TileScalesByColumns:
    def spread(self, values):
        return super().spread(values.T if self.block_rows > 1 else values)


@fault(*BOTH)
class Nf4TableOfThreeDigits:
    def setup(self):
        super().setup()
        self.table = self.table.round(3) if self.format == "nf4" else self.table


@fault("block_quantize")
class BlockPeakIgnoresNegatives:
    def peak(self):
        return np.abs(self.ends()[1])


@fault("block_quantize")
class LastOfEqualPeaks:
    def signed_peak(self):
        blocks = self.x.reshape(*self.grid, -1)[..., ::-1]
        return np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)[..., 0]


@fault("block_quantize")
class GgufCodesFromFloat16Scale:
    def scale_for_codes(self, scale):
        return F(scale.astype(np.float16))


@fault("block_quantize")
class BlockElementsDoNotSaturate:
    def saturate(self, steps):
        return steps


@fault("block_quantize", partly="shared-exponent-rounded-up")
class SharedExponentOneTooHigh:
    def shared_exponent(self):
        return super().shared_exponent() + 1


@fault("block_quantize")
class AskedExponentRuleIgnored:
    def setup(self):
        super().setup()
        self.exponent = None


@fault("block_quantize", named="shared-exponent-wraps")
class SharedExponentNotClamped:
    def power_of_two(self, exponent):
        byte = np.where(np.isinf(exponent), 0, (exponent + 127) % 256)
        return F(np.where(byte == 255, np.nan, 2 ** (byte - 127)))


@fault("block_quantize")
class TensorScaleOfFirstRow:
    def tensor_scale(self):
        return F(self.peak()[0].max() / F(2688))


@fault("block_quantize")
class BlockScaleOverflowsE4m3:
    def e4m3(self, values):
        return F(values.astype(E4M3))


@fault("block_quantize", named="block-range-without-zero")
class BlockRangeNotWidened:
    def range_with_zero(self):
        return self.ends() if self.method in (None, "rtn") else super().range_with_zero()


@fault("block_quantize")
class BlockZeroPointTruncated:
    def zero_point(self, low, scale):
        return np.clip(np.nan_to_num(np.trunc(-low / scale)), 0, self.top)


@fault("block_quantize")
class SearchTruncatesItsCodes:
    def round(self, steps):
        return np.floor(steps) if self.format.endswith("_k") else np.rint(steps)


@fault("block_quantize")
class SearchLosesOneSubScale:
    def multiples(self, sizes, most):
        unit, multiples = super().multiples(sizes, most)
        return unit, multiples * (np.arange(multiples.shape[-1]) != 5)


@fault("block_dequantize")
class TensorScaleIgnored:
    def scales(self, scale):
        return scale


@fault("block_dequantize")
class SubnormalBlockScalesFlushed:
    def scales(self, scale):
        return super().scales(np.where(np.abs(scale) < 2.0**-126, F(0), scale))


@fault("block_dequantize")
class NanScaleReadAsOne:
    def scales(self, scale):
        return super().scales(np.nan_to_num(scale, nan=1, posinf=np.inf, neginf=-np.inf))


@fault("block_dequantize")
class BlockZeroPointOneTooLow:
    def steps(self, codes):
        return super().steps(codes) + (self.zero_point is not None)


@fault("block_dequantize")
class SubScalesReadUnsigned:
    def sub_blocks(self, unit, multiples):
        return super().sub_blocks(unit, multiples.astype(np.uint8))


@fault("block_dequantize", named="blocks-restart-at-each-row")
class VectorKernelCountsBlocksByRows:
    def block_numbers(self, rows, columns):
        if self.table is None or columns % 16:
            return super().block_numbers(rows, columns)
        return np.arange(rows)[:, None] * (columns // self.block_size) + np.arange(columns) // self.block_size, None
