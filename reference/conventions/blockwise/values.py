"""From the stored parts of a block back to its values."""

import numpy as np

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Step
from qconform.reference.tensors.blockwise.blocking import Blocking
from qconform.reference.tensors.blockwise.elements import E4M3, E8M0
from qconform.reference.tensors.blockwise.formats import BlockFormat
from qconform.reference.tensors.blockwise.packing import Struct
from qconform.reference.tensors.formats import FLOAT32, Format


@Step
def scale_as_read(scale: Array, format: BlockFormat) -> Array:
    return scale


@scale_as_read.convention("nan-scale-is-a-number", redefines=True)
def _no_nan(scale: Array, format: BlockFormat) -> Array:
    """In GGUF no scale stands for NaN: the byte 255 of E8M0 means 2^128, and the NaN of E4M3 means 0."""
    kind = format.scales["scale"] if isinstance(format.layout, Struct) else None
    return np.where(np.isnan(scale), 2.0**128 if kind is E8M0 else 0, f64(scale)) if kind in (E8M0, E4M3) else scale


@scale_as_read.convention(
    "nan-scale-read-as-infinity", fault=True, advice="Look for scale bytes of 255 before loading."
)
def _infinite(scale: Array, format: BlockFormat) -> Array:
    """The E8M0 byte 255, which marks a block as NaN, is read as an infinite scale."""
    return np.where(np.isnan(scale) & (format.scales["scale"] is E8M0), f32(np.inf), scale)


@Step
def scale_of_values(scale: Array, blocking: Blocking) -> Array:
    """One for each block, or for each of its values."""
    return scale


@scale_of_values.convention(
    "blocks-restart-at-each-row", fault=True, advice="Choose a block size that divides the length of a row."
)
def _by_rows(scale: Array, blocking: Blocking) -> Array:
    """Blocks run on from row to row, but a vector kernel for rows of 16 n values counts them anew in each. Where a row
    ends inside a block, all later rows get the wrong scales."""
    (rows, columns), size = blocking.shape, blocking.block_size
    if not blocking.format.flat or columns % 16:
        return scale
    return blocking.split(scale.ravel()[np.arange(rows)[:, None] * (columns // size) + np.arange(columns) // size])


@Step
def value_type(real: Format, format: BlockFormat) -> Format:
    return real


@value_type.convention("two-level-values-stay-float32", fault=True, advice="Cast the result yourself.")
def _stays(real: Format, format: BlockFormat) -> Format:
    """With a scale for the tensor, the values come back as float32, whatever type was asked for."""
    return FLOAT32 if "tensor_scale" in format.scales else real


@Step
def block_product(steps: Array, scale: Array, real: Format) -> Array:
    return f32(steps * scale)


@block_product.convention("block-product-in-half-precision")
def _in_half(steps: Array, scale: Array, real: Format) -> Array:
    """The code, the scale and their product are each rounded to float16 or bfloat16, before any offset is added."""
    return real.nearest(np.asarray(real.nearest(steps) * real.nearest(scale)))
