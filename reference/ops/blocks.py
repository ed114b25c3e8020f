"""Weights in blocks that share a scale: MX, NVFP4, groups of integers, NF4, float8 and GGUF.

docs/ops/blocks.md names the source of each format.
"""

from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np

from qconform.reference.blocks.blockwise.schemes import dequantized, quantized, terms
from qconform.reference.blocks.blockwise.search import SEARCH_BASIS, block_errors, guaranteed_errors, plain_scales
from qconform.reference.conventions.blockwise.search import search_aim, search_error
from qconform.reference.conventions.blockwise.shared_exponents import EXPONENT_RULES, shared_exponent
from qconform.reference.conventions.blockwise.values import value_type
from qconform.reference.core.arguments import as_tensor, require, require_axes, require_choice
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.compare import distance
from qconform.reference.core.expected import Expected, Interval, Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import STANDARD, Rules
from qconform.reference.numerics.floats import SMALLEST_SUBNORMAL, gamma
from qconform.reference.tensors.blockwise.blocking import Blocking
from qconform.reference.tensors.blockwise.elements import Integers
from qconform.reference.tensors.blockwise.float_weights import FloatBlocks
from qconform.reference.tensors.blockwise.formats import BlockFormatName, Parts
from qconform.reference.tensors.blockwise.inputs import PART_TYPES, complete_parts
from qconform.reference.tensors.formats import FLOAT32, RealFormatName

Method = Literal["qdq", "rtn", "k_quant", "hqq", "gptq", "imatrix"]
#: The quantizers that look for better scales than the range gives.
_SEARCHING = ("k_quant", "hqq", "gptq", "imatrix")
#: A float32 scale or value takes at most so many: a difference, a reciprocal and two products.
_ROUNDINGS = 4
_FLOAT_BASIS = f"{_ROUNDINGS} roundings in float32"


def _complete_quantize(arguments: Arguments) -> None:
    x = as_tensor("x", arguments["x"], "float32")
    require_axes("x", x, 2, "[rows, columns]")
    blocking = Blocking.given(arguments, x.shape)
    arguments.update(x=blocking.real.nearest(x), block_size=blocking.block_size)
    if arguments["exponent"] is not None:
        require_choice("exponent", arguments["exponent"], list(EXPONENT_RULES))
        require(blocking.format.scheme == "shared_exponent", "exponent", "is for the MX formats only; leave it out")
    if arguments["method"] is not None:
        require_choice("method", arguments["method"], get_args(Method))
    if arguments["method"] in _SEARCHING:
        element = blocking.format.element
        require(isinstance(element, Integers) and element.unit == 1, "method", "searches integer codes; leave it out")


@op(inputs={"x": "float32"}, complete=_complete_quantize)
def block_quantize(
    x: Array,
    *,
    format: BlockFormatName,
    block_size: int = DERIVED,
    block_rows: int = 1,
    float_dtype: RealFormatName = "float32",
    exponent: Literal["floor", "ceil", "even", "rceil"] | None = None,
    method: Method | None = None,
    rules: Rules,
    observed: Mapping[str, Array] | None,
) -> Outputs:
    """Round a matrix to a block format: a scale for each block, a code for each value, and the packed bytes.

    A target's codes are judged on its own scales, and its bytes on its own codes. `exponent` asks for one rule for an
    MX scale. `method` chooses among a library's quantizers. For one that searches, as all do for the K-quants, this
    function gives plain rounding and its values `y`, and a target is judged on its error.

    >>> parts = block_quantize(x=[[6.5, 5, 0.75, -0.2]], format="mxfp4")
    >>> parts["codes"].tolist(), parts["scale"].tolist(), parts["packed"].tobytes().hex()
    ([[6.0, 4.0, 1.0, -0.0]], [[1.0]], '6782')
    """
    blocking = Blocking.of(format, x.shape, block_size, block_rows, float_dtype)
    given = _given(observed or {}, blocking)
    if method in _SEARCHING or blocking.format.scheme == "super_block":
        return _searched(x, blocking, rules, given, (observed or {}).get("y"))
    if exponent is not None:
        rules = rules.but(shared_exponent, EXPONENT_RULES[exponent])
    parts = quantized(x, blocking, rules, given)
    undefined = _undefined(x, blocking)
    idle = undefined | _idle(parts | given, blocking)
    outputs = {
        "codes": _expected_codes(parts["codes"], blocking, idle & np.isfinite(given.get("codes", 0)) | undefined)
    }
    for name in blocking.format.scales:
        marks = undefined.any() if name == "tensor_scale" else blocking.split(undefined).any(-1)
        outputs[name] = _expected_scale(name, parts, blocking, np.asarray(marks))
    # Where a target gives its bytes alone, they stand for its codes.
    own = (
        given
        if observed and "codes" in observed
        else {"codes": np.where(idle, (parts | given)["codes"], parts["codes"])}
    )
    return outputs | {"packed": _expected_bytes(parts | own, blocking, (observed or {}).get("packed"))}


def _expected_bytes(parts: Parts, blocking: Blocking, observed: Array | None) -> Expected:
    """The bits that fill a last byte are free, and so is the choice between two patterns of one value."""
    packed = blocking.format.pack(parts)
    if observed is None:
        return Expected.exact(packed)
    rewritten = blocking.format.pack(blocking.format.unpack(observed.astype(np.uint8), blocking.shape))
    return Expected.exact(np.where(rewritten == packed, observed, packed))


def _given(observed: Mapping[str, Array], blocking: Blocking) -> Parts:
    """A target's own parts, as it gives them or as its bytes hold them."""
    packed = blocking.format.unpack(observed["packed"].astype(np.uint8), blocking.shape) if "packed" in observed else {}
    return packed | {name: observed[name] for name in blocking.format.types if name in observed}


def _undefined(x: Array, blocking: Blocking) -> Array:
    """No format says what becomes of a block with NaN or infinity, or of a tensor whose one scale it spoils."""
    spoilt = ~np.isfinite(blocking.split(x)).all(-1, keepdims=True)
    return blocking.join(np.asarray(spoilt.any() if "tensor_scale" in blocking.format.scales else spoilt))


def _idle(parts: Parts, blocking: Blocking) -> Array:
    """Where the scale is 0 or not finite, one finite code is as good as another."""
    scale = (parts["scale"] * parts.get("tensor_scale", f32(1)))[..., None]
    return blocking.join((scale == 0) | ~np.isfinite(scale))


def _expected_codes(codes: Array, blocking: Blocking, unjudged: Array) -> Expected:
    scale = blocking.format.element.spacing(codes) if codes.dtype.kind == "f" else None
    return Expected.exact(codes, scale=scale, unjudged=unjudged)


def _expected_scale(name: str, parts: Parts, blocking: Blocking, unjudged: Array) -> Expected:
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
        parts[name], gamma(_ROUNDINGS) * size + SMALLEST_SUBNORMAL * (size > 0), _FLOAT_BASIS, unjudged=unjudged
    )


def _searched(x: Array, blocking: Blocking, rules: Rules, given: Parts, y: Array | None) -> Outputs:
    """The values of a block pass if they keep to the bound, both as the target reads them and as the format does."""
    plain = quantized(x, blocking)
    values = blocking.real.nearest(dequantized(plain, blocking))
    undefined, bound = _undefined(values, blocking) | _undefined(x, blocking), f64(0)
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


@op(inputs=PART_TYPES, complete=complete_parts)
def block_dequantize(
    codes: Array = DERIVED,
    scale: Array = DERIVED,
    zero_point: Array | None = None,
    offset: Array | None = None,
    tensor_scale: Array | None = None,
    packed: Array = DERIVED,
    *,
    format: BlockFormatName,
    shape: list[int] = DERIVED,
    block_size: int = DERIVED,
    block_rows: int = 1,
    float_dtype: RealFormatName = "float32",
    rules: Rules,
) -> Outputs:
    """Read a block format: (codes - zero_point) * scale * tensor_scale + offset, in float32, rounded to `float_dtype`.

    Give `codes` or `packed`. The bytes of a GGUF format hold its scales too. `shape` is needed only where the bytes do
    not tell it: if the last byte of a row is not full, or the blocks run on across rows.

    >>> block_dequantize(packed=[[0x67, 0x92]], scale=[[0.25]], format="mxfp4").tolist()
    [[1.5, 1.0, 0.25, -0.125]]
    """
    blocking = Blocking.of(format, tuple(shape), block_size, block_rows, float_dtype)
    given = {"scale": scale, "zero_point": zero_point, "offset": offset, "tensor_scale": tensor_scale}
    parts = {name: part for name, part in given.items() if part is not None}
    parts |= blocking.format.unpack(packed, codes.shape)
    blocks = blocking.split_parts(parts)
    product, added = terms(blocks, blocking, rules)
    values, size = product, np.abs(f64(product))
    if added is not None:  # a reader may count from another code
        reach = terms(blocks | {"codes": f32(blocking.format.element.limits[1]) + 0 * product}, blocking, STANDARD)[0]
        values, size = product + added, np.abs(f64(reach)) + np.abs(added)
    # A product that float32 holds exactly leaves no room, as with MX and GGUF's narrow scales.
    inexact = added is not None or tensor_scale is not None or blocking.format.scales["scale"] is None
    noise = blocking.join(np.where(np.isfinite(size), gamma(_ROUNDINGS) * size, 0)) * inexact
    real = rules[value_type](blocking.real, blocking.format)
    if real is FLOAT32:
        return {
            "y": Expected.within(
                blocking.join(values), noise + SMALLEST_SUBNORMAL * (noise > 0), _FLOAT_BASIS * inexact
            )
        }
    y = Interval.through(real.nearest, blocking.join(values), noise)
    return {"y": Expected.near_tie(y, 0.0, f"{_FLOAT_BASIS}, and one to {float_dtype}")}
