"""Rounding weights to a block format, and reading them back. Here every part has one block along its last axis."""

from collections.abc import Callable

import numpy as np

from qconform.reference.blocks.blockwise.super_blocks import plain_super_blocks
from qconform.reference.conventions.blockwise.arithmetic import block_precision
from qconform.reference.conventions.blockwise.codes import (
    block_quotient,
    element_code,
    element_rounding,
    ggml_code,
    overflowed_quotient,
    scales_in_use,
    shifted_code,
)
from qconform.reference.conventions.blockwise.scale_storage import stored_scale
from qconform.reference.conventions.blockwise.scales import (
    block_ends,
    block_zero_point,
    scale_and_offset,
    scale_guard,
    scale_of_peak,
    scale_of_width,
)
from qconform.reference.conventions.blockwise.shared_exponents import exponent_limits, shared_exponent, shared_scale
from qconform.reference.conventions.blockwise.two_levels import two_levels
from qconform.reference.conventions.blockwise.values import block_product, scale_as_read, scale_of_values
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.rules import STANDARD, Rules
from qconform.reference.tensors.blockwise.blocking import Blocking
from qconform.reference.tensors.blockwise.elements import FLOAT16, Integers
from qconform.reference.tensors.blockwise.float_weights import FloatBlocks
from qconform.reference.tensors.blockwise.formats import Parts, Scheme


def quantized(x: Array, blocking: Blocking, rules: Rules = STANDARD, given: Parts | None = None) -> Parts:
    """The parts of a float32 matrix, each as a matrix.

    A stage that needs an earlier part takes it from `given`, if that has it: the codes are then the right ones for
    another quantizer's scales.

    >>> quantized(f32([[7, -2.5, 1]]), Blocking.of("int4", (1, 3)))["codes"].tolist()
    [[7, -2, 1]]
    """
    blocks = FloatBlocks(blocking.split(x), blocking.format, blocking.real)
    earlier = blocking.split_parts({name: part for name, part in (given or {}).items() if name != "codes"})
    with np.errstate(all="ignore"):
        return blocking.join_parts(_SCHEMES[blocking.format.scheme](blocks, rules, earlier))


def dequantized(parts: Parts, blocking: Blocking, rules: Rules = STANDARD) -> Array:
    """The float32 values of these parts, before they are rounded to the type of the weights."""
    with np.errstate(all="ignore"):
        product, offset = terms(blocking.split_parts(parts), blocking, rules)
        return blocking.join(product if offset is None else product + offset)


def terms(parts: Parts, blocking: Blocking, rules: Rules) -> tuple[Array, Array | None]:
    """The scaled codes of each block, and what is added to them."""
    steps, offset = f32(parts["codes"]), parts.get("offset")
    scale = rules[scale_of_values](rules[scale_as_read](parts["scale"], blocking.format), blocking)
    if "zero_point" in parts:
        steps = steps - f32(parts["zero_point"])
    if "tensor_scale" in parts:
        scale = scale * parts["tensor_scale"]
    if "sub_scale" in parts:
        size = steps.shape[-1] // parts["sub_scale"].shape[-1]
        scale = np.repeat(scale * f32(parts["sub_scale"]), size, -1)
        offset = None if offset is None else np.repeat(-offset * f32(parts["sub_offset"]), size, -1)
    return rules[block_product](steps, scale, blocking.real), offset


def _peak(blocks: FloatBlocks, rules: Rules, given: Parts) -> Parts:
    return _with_codes(blocks, rules, given, scale=rules[scale_guard](scale_of_peak(blocks, rules), blocks))


def _zero_point(blocks: FloatBlocks, rules: Rules, given: Parts) -> Parts:
    return _with_codes(blocks, rules, given, scale=scale_of_width(*rules[block_ends](blocks), blocks, rules))


def _offset(blocks: FloatBlocks, rules: Rules, given: Parts) -> Parts:
    scale, offset = rules[scale_and_offset](blocks, rules)
    return _with_codes(blocks, rules, given, scale=scale, offset=offset)


def _shared_exponent(blocks: FloatBlocks, rules: Rules, given: Parts) -> Parts:
    exponent = rules[shared_exponent](blocks, rules)
    scale, x = rules[shared_scale](rules[exponent_limits](exponent), blocks)
    used = rules[scales_in_use]({"scale": scale} | given, {"scale": f32(np.exp2(exponent))})
    return {"codes": _scaled_codes(x, used["scale"], f32(0), blocks, rules), "scale": scale}


def _two_levels(blocks: FloatBlocks, rules: Rules, given: Parts) -> Parts:
    levels = rules[two_levels](blocks, rules)
    whole = given.get("tensor_scale", levels.tensor_scale)
    scale = stored_scale("scale", rules[scale_guard](levels.scale(whole), blocks), blocks, rules)
    codes = _codes(levels.steps(whole, given.get("scale", scale)), f32(0), blocks, rules)
    return {"codes": codes, "scale": scale, "tensor_scale": levels.tensor_scale}


def _with_codes(blocks: FloatBlocks, rules: Rules, given: Parts, **unrounded: Array) -> Parts:
    parts = {name: stored_scale(name, values, blocks, rules) for name, values in unrounded.items()}
    used, zero_point = rules[scales_in_use](parts | given, unrounded), f32(0)
    if "zero_point" in blocks.format.scales:
        parts["zero_point"] = _clipped(
            rules[block_zero_point](blocks, used["scale"], unrounded["scale"], rules), blocks
        )
        zero_point = f32(given.get("zero_point", parts["zero_point"]))
    x = rules[block_precision](blocks.real)(blocks.x - used["offset"]) if "offset" in used else blocks.x
    return {"codes": _scaled_codes(x, used["scale"], zero_point, blocks, rules), **parts}


def _scaled_codes(x: Array, scale: Array, zero_point: Array, blocks: FloatBlocks, rules: Rules) -> Array:
    if not isinstance(element := blocks.format.element, Integers):
        return rules[element_code](x, scale, element, blocks, rules)
    return _codes(rules[block_quotient](x, scale, blocks, rules), zero_point, blocks, rules)


def _codes(steps: Array, zero_point: Array, blocks: FloatBlocks, rules: Rules) -> Array:
    element = blocks.format.element
    if not isinstance(element, Integers):
        return rules[element_rounding](steps, element, rules)
    steps = rules[overflowed_quotient](steps / f32(element.unit))
    return _clipped(rules[shifted_code](steps, zero_point, blocks, rules) * element.unit, blocks)


def _clipped(codes: Array, blocks: FloatBlocks) -> Array:
    lowest, highest = blocks.format.element.limits
    return np.asarray(np.fmin(np.fmax(codes, lowest), highest), blocks.format.element.storage)


def _ggml(blocks: FloatBlocks, rules: Rules, x: Array, **unrounded: Array) -> Parts:
    """ggml's own code is the definition, and it takes the codes from the scales before they become float16."""
    codes = _clipped(rules[ggml_code](x, unrounded["scale"], blocks.format.element, rules), blocks)
    return {"codes": codes, **{name: FLOAT16.format.nearest(values) for name, values in unrounded.items()}}


def _ggml_peak(blocks: FloatBlocks, rules: Rules, given: Parts) -> Parts:
    return _ggml(blocks, rules, blocks.x, scale=blocks.peak / blocks.largest_code)


def _ggml_signed_peak(blocks: FloatBlocks, rules: Rules, given: Parts) -> Parts:
    return _ggml(blocks, rules, blocks.x, scale=(blocks.signed_peak + f32(0)) / f32(blocks.format.element.limits[0]))


def _ggml_offset(blocks: FloatBlocks, rules: Rules, given: Parts) -> Parts:
    scale = (blocks.high - blocks.low) / blocks.largest_code
    return _ggml(blocks, rules, blocks.x - blocks.low, scale=scale, offset=blocks.low)


_SCHEMES: dict[Scheme, Callable[[FloatBlocks, Rules, Parts], Parts]] = {
    "peak": _peak,
    "zero_point": _zero_point,
    "offset": _offset,
    "shared_exponent": _shared_exponent,
    "two_levels": _two_levels,
    "ggml_peak": _ggml_peak,
    "ggml_signed_peak": _ggml_signed_peak,
    "ggml_offset": _ggml_offset,
    "super_block": lambda blocks, rules, given: plain_super_blocks(blocks),
}
