"""How a weight-only kernel decodes its weights, and where it rounds its sums."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.tensors.blockwise.coded_weights import WEIGHT_FORMATS, CodedWeights
from qconform.reference.tensors.formats import REAL_FORMATS, Format


@Step
def block_grids(weights: CodedWeights) -> CodedWeights:
    return weights


@block_grids.convention("block-index-ignored", fault=True)
def _in_order(weights: CodedWeights) -> CodedWeights:
    """Each column takes the scale of the block that it lies in, and not of the one that `block_index` names."""
    return replace(weights, blocks=np.arange(len(weights.blocks)) // weights.block_size)


@block_grids.convention("zero-points-ignored-beside-block-index", fault=True)
def _no_zero_points(weights: CodedWeights) -> CodedWeights:
    """With a `block_index`, whole zero points are ignored, and the middle code is used."""
    return weights.symmetric if weights.is_shuffled else weights


@block_grids.convention("2-bit-codes-read-as-4-bit-beside-block-index", fault=True)
def _as_nibbles(weights: CodedWeights) -> CodedWeights:
    """With a `block_index`, the bytes of 2-bit codes are read as 4-bit codes with the zero point 8. They fill half the
    matrix, and the other half is read from the memory behind them."""
    if weights.code.bits != 2 or not weights.is_shuffled or weights.codes.size % 2:
        return weights
    nibbles = weights.codes.reshape(-1, 2) @ [1, 4]
    codes = np.pad(nibbles, (0, len(nibbles))).reshape(weights.codes.shape)
    return replace(weights, codes=codes, code=WEIGHT_FORMATS["uint4"]).symmetric


@Step
def fed_scales(weights: CodedWeights) -> CodedWeights:
    """The weights, where their codes are a constant and their scales come with the call."""
    return weights


@fed_scales.convention("scale-input-read-as-zero", fault=True, advice="Make the scales a constant.")
def _no_scales(weights: CodedWeights) -> CodedWeights:
    """Constant codes are packed ahead of the call, with scales of 0 in place of those that come with it."""
    return replace(weights, scale=np.zeros_like(weights.scale))


@Step
def fed_zero_points(weights: CodedWeights) -> CodedWeights:
    return weights


@fed_zero_points.convention("zero-point-input-ignored", fault=True, advice="Make the zero points a constant.")
def _packed_without(weights: CodedWeights) -> CodedWeights:
    """Constant codes are packed ahead of the call, with the middle code for the zero points that come with it."""
    return weights.symmetric


@Step
def weight_factors(weights: CodedWeights) -> CodedWeights:
    return weights


def weights_read(weights: CodedWeights, fed: Collection[str], rules: Rules) -> CodedWeights:
    """The weights that a kernel works with, if the `fed` operands come with each call."""
    for name, step in (("scale", fed_scales), ("zero_point", fed_zero_points)):
        if name in fed and "w" not in fed:
            weights = rules[step](weights)
    return rules[weight_factors](rules[block_grids](weights))


@Step
def weight_values(values: Array, real: Format) -> Array:
    return values


@weight_values.convention("weights-rounded-to-activation-type")
def _as_activations(values: Array, real: Format) -> Array:
    """The weights are dequantized to float16 or bfloat16, the type of the activations, before the product."""
    return f64(real.nearest(values))


@Step
def before_bias(total: Array, weights: CodedWeights, real: Format) -> Array:
    return total


@before_bias.convention("product-rounded-before-bias")
def _twice(total: Array, weights: CodedWeights, real: Format) -> Array:
    """The product is rounded to float16 or bfloat16, and again after the bias is added."""
    return f64(real.nearest(total))


@before_bias.convention("sum-rounded-before-scale", advice="Use bfloat16 or float32 where activations are large.")
def _unscaled(total: Array, weights: CodedWeights, real: Format) -> Array:
    """With one scale a row, the sum of activations times codes is rounded to their type before the scale is applied.
    In float16 it overflows past 65504, where the result would not."""
    if weights.scale.shape[1] > 1:
        return _twice(total, weights, real)
    scale = f64(weights.scale[:, 0])
    return _twice(real.nearest(np.where(scale == 0, 0, total / scale)) * scale, weights, real)


@Step
def result_type(total: Array) -> Array:
    return total


@Step
def result_rounding(total: Array, real: Format) -> Array:
    return real.nearest(total)


@result_rounding.convention("bfloat16-rounded-up-only-from-odd", fault=True)
def _half_added_to_odd(total: Array, real: Format) -> Array:
    """Half a unit is added to a result only if its last bfloat16 digit is odd, and then the rest is cut off. So a
    quarter of all results go to the further neighbour, towards zero: 254.8 becomes 254."""
    if real.name != "bfloat16":
        return real.nearest(total)
    bits = f32(total).view(np.uint32)
    return np.asarray(((bits + ((bits & 0x10000) >> 1)) & 0xFFFF0000).view(np.float32))


def _register(narrow: Format) -> None:
    @weight_factors.convention(
        f"weight-factors-rounded-to-{narrow.name}",
        redefines=True,
        description=f"The scales, and the values that the codes stand for, are each rounded to {narrow.name}.",
    )
    def _factors(weights: CodedWeights) -> CodedWeights:
        return replace(weights, codes=narrow.nearest(weights.codes), scale=narrow.nearest(weights.scale))

    @weight_values.convention(
        f"weights-rounded-to-{narrow.name}",
        redefines=True,
        description=f"The weights are dequantized to {narrow.name} before the product, whatever type was asked for.",
    )
    def _weights(values: Array, real: Format) -> Array:
        return f64(narrow.nearest(values))

    @result_type.convention(
        f"result-rounded-to-{narrow.name}",
        redefines=True,
        description=f"The result passes through {narrow.name}, whatever type was asked for.",
    )
    def _result(total: Array) -> Array:
        return f64(narrow.nearest(total))


_register(REAL_FORMATS["float16"])
_register(REAL_FORMATS["bfloat16"])
