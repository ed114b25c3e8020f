"""From the stored parts of a block back to its values."""

import numpy as np

from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.rules import Step
from qconform.reference.tensors.block_formats import BlockFormat
from qconform.reference.tensors.formats import Format


@Step
def scale_as_read(scale: Array, format: BlockFormat) -> Array:
    return scale


@Step
def whole_scale(scale: Array, tensor_scale: Array, real: Format) -> Array:
    return f32(scale * tensor_scale)


@Step
def block_product(steps: Array, scale: Array, real: Format) -> Array:
    return f32(steps * scale)


@block_product.convention("block-product-in-half-precision")
def _in_half(steps: Array, scale: Array, real: Format) -> Array:
    """The code, the scale and their product are each rounded to float16 or bfloat16, before any offset is added."""
    return real.nearest(np.asarray(real.nearest(steps) * real.nearest(scale)))
