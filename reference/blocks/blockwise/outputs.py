"""What is due of each output of a block quantizer, given what the target itself chose."""

from collections.abc import Mapping

import numpy as np

from qconform.reference.blocks.blockwise.schemes import dequantized, quantized
from qconform.reference.blocks.blockwise.search import SEARCH_BASIS, block_errors, guaranteed_errors, plain_scales
from qconform.reference.conventions.blockwise.search import search_aim, search_error
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.compare import distance
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.floats import SMALLEST_SUBNORMAL, gamma
from qconform.reference.tensors.blockwise.blocking import Blocking
from qconform.reference.tensors.blockwise.float_weights import FloatBlocks
from qconform.reference.tensors.blockwise.formats import Parts
from qconform.reference.tensors.formats import FLOAT32

#: A float32 scale or value takes at most so many: a difference, a reciprocal and two products.
ROUNDINGS = 4
FLOAT_BASIS = f"{ROUNDINGS} roundings in float32"


def expected_bytes(parts: Parts, blocking: Blocking, observed: Array | None) -> Expected:
    """The bits that fill a last byte are free, and so is the choice between two patterns of one value."""
    packed = blocking.format.pack(parts)
    if observed is None:
        return Expected.exact(packed)
    rewritten = blocking.format.pack(blocking.format.unpack(observed.astype(np.uint8), blocking.shape))
    return Expected.exact(np.where(rewritten == packed, observed, packed))


def target_parts(observed: Mapping[str, Array], blocking: Blocking) -> Parts:
    """A target's own parts, as it gives them or as its bytes hold them."""
    packed = blocking.format.unpack(observed["packed"].astype(np.uint8), blocking.shape) if "packed" in observed else {}
    return packed | {name: observed[name] for name in blocking.format.types if name in observed}


def undefined_weights(x: Array, blocking: Blocking) -> Array:
    """No format says what becomes of a block with NaN or infinity, or of a tensor whose one scale it spoils."""
    spoilt = ~np.isfinite(blocking.split(x)).all(-1, keepdims=True)
    return blocking.join(np.asarray(spoilt.any() if "tensor_scale" in blocking.format.scales else spoilt))


def idle_codes(parts: Parts, blocking: Blocking) -> Array:
    """Where the scale is 0 or not finite, one finite code is as good as another."""
    scale = (parts["scale"] * parts.get("tensor_scale", f32(1)))[..., None]
    return blocking.join((scale == 0) | ~np.isfinite(scale))


def expected_codes(codes: Array, blocking: Blocking, unjudged: Array) -> Expected:
    scale = blocking.format.element.spacing(codes) if codes.dtype.kind == "f" else None
    return Expected.exact(codes, scale=scale, unjudged=unjudged)


def expected_scale(name: str, parts: Parts, blocking: Blocking, unjudged: Array) -> Expected:
    """Only a float32 has room for the noise of float32 arithmetic. In a narrower type a scale compares exactly."""
    kind = blocking.format.scales[name] or (FLOAT32 if name == "tensor_scale" else blocking.real)
    if kind is not FLOAT32:
        return Expected.exact(
            parts[name], scale=kind.spacing(parts[name]) if name == "scale" else None, unjudged=unjudged
        )
    size = np.abs(f64(parts[name]))
    if name == "offset":  # it may be kept as the value of another code
        size = size + np.abs(f64(parts["scale"])) * blocking.format.element.limits[1]
    return Expected.within(
        parts[name], gamma(ROUNDINGS) * size + SMALLEST_SUBNORMAL * (size > 0), FLOAT_BASIS, unjudged=unjudged
    )


def searched(x: Array, blocking: Blocking, rules: Rules, given: Parts, y: Array | None) -> Outputs:
    """The values of a block pass if they keep to the bound, both as the target reads them and as the format does."""
    plain = quantized(x, blocking)
    values = blocking.real.nearest(dequantized(plain, blocking))
    undefined, bound = undefined_weights(values, blocking) | undefined_weights(x, blocking), f64(0)
    if y is not None:
        aim = rules[search_aim](
            FloatBlocks(blocking.split(x), blocking.format, blocking.real), plain_scales(plain, blocking)
        )
        due, limit = blocking.join(aim.values), rules[search_error](guaranteed_errors(x, aim.scale, blocking))
        stored = dequantized(given, blocking) if given.keys() == plain.keys() else y
        as_read, as_stored = (blocking.join(block_errors(due, reading, blocking) <= limit) for reading in (y, stored))
        values = np.where(as_read & ~as_stored, stored, values)
        bound = np.where(as_read & as_stored, distance(values, y), 0)
    free = {
        name: Expected.exact(part, unjudged=np.asarray(True))
        for name, part in plain.items()
        if not name.startswith("sub_")
    }
    packed = blocking.format.pack(plain)
    return {
        "y": Expected.within(values, bound, SEARCH_BASIS, unjudged=undefined),
        **({} if blocking.format.scheme == "super_block" else free),
        "packed": Expected.exact(packed, unjudged=np.asarray(True)),
    }
