"""What a quantizer that searches aims at, where that is not the weights on the scale of plain rounding."""

from typing import NamedTuple

import numpy as np

from qconform.reference.core.arrays import Array
from qconform.reference.core.rules import Step
from qconform.reference.tensors.blockwise.float_weights import FloatBlocks


class Aim(NamedTuple):
    #: In blocks.
    values: Array
    #: One a block.
    scale: Array


@Step
def search_aim(blocks: FloatBlocks, scale: Array) -> Aim:
    return Aim(blocks.x, scale)


@search_aim.convention("searched-offset-never-positive", redefines=True)
def _never_positive(blocks: FloatBlocks, scale: Array) -> Aim:
    """The search keeps the offset at or below 0, so a block of positive weights gets a coarser scale than it needs."""
    return Aim(blocks.x, np.maximum(scale, blocks.high / blocks.largest_code))


@search_aim.convention("searched-range-without-zero", fault=True, advice="Use the library's default quantizer.")
def _without_zero(blocks: FloatBlocks, scale: Array) -> Aim:
    """The search fits a range that need not hold 0, and the zero point is then clipped to a code. A block of one sign
    is cut off at its own width, give or take the steps by which a search moves each end."""
    width, one_sign = blocks.high - blocks.low, (blocks.low > 0) | (blocks.high < 0)
    moved = 2 * scale + 4 * width / blocks.largest_code
    return Aim(np.clip(blocks.x, -width, width), np.where(one_sign, moved, scale))


@search_aim.convention("searched-positive-block-halved", fault=True, advice="Quantize with zero points.")
def _halved(blocks: FloatBlocks, scale: Array) -> Aim:
    """A symmetric block without a negative weight spreads all its codes from 0 to the peak, but keeps 0 at the middle
    code. It is cut off at under half its peak."""
    top = blocks.high * blocks.largest_code / (2 * blocks.largest_code + 1)
    return Aim(np.where(blocks.low >= 0, np.minimum(blocks.x, top), blocks.x), scale)


@Step
def search_error(guaranteed: Array) -> Array:
    return guaranteed


@search_error.convention("searched-weights-rounded-again", fault=True, advice="Quantize with zero points.")
def _twice(guaranteed: Array) -> Array:
    """What the search found is rounded once more, to a grid that is derived anew. The errors of the two add up."""
    return 2 * guaranteed
