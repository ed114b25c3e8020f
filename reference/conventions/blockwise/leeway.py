"""The ends of what careful arithmetic can give in a block quantizer, beside the rounding of its codes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qconform.reference.conventions.blockwise.codes import ggml_code
from qconform.reference.conventions.blockwise.scale_storage import e4m3_scale
from qconform.reference.conventions.blockwise.scales import block_zero_point, scale_guard
from qconform.reference.conventions.blockwise.shared_exponents import logarithm
from qconform.reference.conventions.blockwise.values import block_product
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.registry import ROUNDED_TWICE
from qconform.reference.core.rules import CONVENTIONS, Rules, Step
from qconform.reference.numerics.floats import gamma
from qconform.reference.tensors.blockwise.elements import E4M3
from qconform.reference.tensors.blockwise.float_weights import FloatBlocks

#: A float32 logarithm is below 2^8, and right to an ulp.
_LOGARITHM_ERROR = 2**8 * gamma(1)


def block_orders(side: int) -> list[tuple[Step[Any], Callable[..., Any]]]:
    """Any scale and any zero point serve a block that has no range."""

    def any_scale(scale: Array, blocks: FloatBlocks) -> Array:
        return np.where(scale == 0, f32(side * blocks.real.limits[1]), scale)

    def any_zero_point(blocks: FloatBlocks, scale: Array, unrounded: Array, rules: Rules) -> Array:
        return np.where(blocks.peak == 0, side * np.inf, block_zero_point.standard(blocks, scale, unrounded, rules))

    return [
        (scale_guard, any_scale),
        (block_zero_point, any_zero_point),
        (e4m3_scale, lambda values: E4M3.nearest(values + side * ROUNDED_TWICE * E4M3.spacing(values))),
        (logarithm, lambda values: logarithm.standard(values) + side * _LOGARITHM_ERROR),
        (ggml_code, CONVENTIONS["gguf-codes-rounded-to-nearest"].form),
        (block_product, CONVENTIONS["block-product-in-half-precision"].form),
    ]
