"""Plain rounding to a K-quant: the yardstick for a quantizer that searches."""

import numpy as np

from qconform.reference.conventions.blockwise.arithmetic import over
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import STANDARD
from qconform.reference.tensors.blockwise.elements import Element
from qconform.reference.tensors.blockwise.float_weights import FloatBlocks
from qconform.reference.tensors.blockwise.formats import Parts
from qconform.reference.tensors.blockwise.packing import Struct


def plain_super_blocks(blocks: FloatBlocks) -> Parts:
    """Every scale is rounded up, so nothing clips, and no value moves by more than half its sub-block's scale."""
    layout, types = blocks.format.layout, blocks.format.scales
    assert isinstance(layout, Struct)
    x = f64(blocks.x).reshape(*blocks.x.shape[:-1], layout.parts["sub_scale"], -1)
    parts: Parts = {}
    if "offset" in types:
        parts["offset"], parts["sub_offset"] = _covering(-np.minimum(x.min(-1), 0), types["sub_offset"])
        x = x + (parts["offset"] * parts["sub_offset"])[..., None]
    parts["scale"], parts["sub_scale"] = _covering(np.abs(x).max(-1) / blocks.largest_code, types["sub_scale"])
    codes = np.rint(over(x, (parts["scale"] * parts["sub_scale"])[..., None], STANDARD))
    return {"codes": np.nan_to_num(codes).astype(blocks.format.element.storage).reshape(blocks.x.shape), **parts}


def _covering(sizes: Array, kind: Element | None) -> tuple[Array, Array]:
    """One float16 a block, and for each sub-block the least multiple of it that is no smaller than its size."""
    assert kind
    exact = sizes.max(-1, keepdims=True) / kind.limits[1]
    half = exact.astype(np.float16)
    unit = f32(np.where(half < exact, np.nextafter(half, np.float16(np.inf)), half))
    counts = np.minimum(np.ceil(over(sizes, unit, STANDARD)), kind.limits[1])
    return unit, np.nan_to_num(counts).astype(kind.storage)
