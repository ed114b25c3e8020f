"""What can be asked of a quantizer that searches for its scales, and so has no one right answer."""

import numpy as np

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.tensors.blockwise.blocking import Blocking
from qconform.reference.tensors.blockwise.elements import Floats
from qconform.reference.tensors.blockwise.formats import Parts

SEARCH_BASIS = "a block's mean squared error is at most what plain rounding guarantees: half a step on every value"


def block_errors(x: Array, values: Array, blocking: Blocking) -> Array:
    """The root mean square error of each block."""
    with np.errstate(all="ignore"):
        return _rms(blocking.split(f64(values) - x))


def plain_scales(plain: Parts, blocking: Blocking) -> Array:
    """The scale of each block of integer codes. In a K-quant, a sub-block's offset has a scale of its own."""
    parts = blocking.split_parts({name: part for name, part in plain.items() if name != "codes"})
    scales = _rms(f64(parts["scale"]) * parts.get("sub_scale", f32(1)))
    return f64(np.hypot(scales, parts["offset"])) if "sub_offset" in parts else scales


def guaranteed_errors(x: Array, scales: Array, blocking: Blocking) -> Array:
    """The most that `block_errors` can be for plain rounding with these scales.

    To half a step come the roundings of the scale, which is multiplied by a code, and of the value.
    """
    kind, multiples = blocking.format.scales["scale"], blocking.format.types
    precision = (kind.format if isinstance(kind, Floats) else blocking.real).precision
    largest = np.prod(
        [np.abs(element.limits).max() for name in ("codes", "sub_scale") if (element := multiples.get(name))]
    )
    size = _rms(blocking.split(f64(x)))
    of_scale = precision.unit_roundoff * (size + largest * precision.smallest_normal)
    return f64(scales / 2 + of_scale + blocking.real.precision.unit_roundoff * size)


def _rms(blocks: Array) -> Array:
    return f64(np.sqrt(np.mean(np.square(blocks), -1, keepdims=True)))
