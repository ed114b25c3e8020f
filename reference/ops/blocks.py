"""Weights in blocks that share a scale: MX, NVFP4, groups of integers, NF4, float8 and GGUF.

docs/ops/blocks.md names the source of each format.
"""

from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np

from qconform.reference.blocks.blockwise.outputs import (
    FLOAT_BASIS,
    ROUNDINGS,
    expected_bytes,
    expected_codes,
    expected_scale,
    idle_codes,
    searched,
    target_parts,
    undefined_weights,
)
from qconform.reference.blocks.blockwise.schemes import quantized, terms
from qconform.reference.conventions.blockwise.shared_exponents import EXPONENT_RULES, shared_exponent
from qconform.reference.conventions.blockwise.values import value_type
from qconform.reference.core.arguments import as_tensor, require, require_axes, require_choice
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, Interval, Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import STANDARD, Rules
from qconform.reference.numerics.floats import SMALLEST_SUBNORMAL, gamma
from qconform.reference.tensors.blockwise.blocking import Blocking
from qconform.reference.tensors.blockwise.elements import Integers
from qconform.reference.tensors.blockwise.formats import BlockFormatName
from qconform.reference.tensors.blockwise.inputs import PART_TYPES, complete_parts
from qconform.reference.tensors.formats import FLOAT32, RealFormatName

Method = Literal["qdq", "rtn", "k_quant", "hqq", "gptq", "imatrix"]
#: The quantizers that look for better scales than the range gives.
_SEARCHING = ("k_quant", "hqq", "gptq", "imatrix")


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
    seen = observed or {}
    given = target_parts(seen, blocking)
    if method in _SEARCHING or blocking.format.scheme == "super_block":
        return searched(x, blocking, rules, given, seen.get("y"))
    if exponent is not None:
        rules = rules.but(shared_exponent, EXPONENT_RULES[exponent])
    parts = quantized(x, blocking, rules, given)
    undefined = undefined_weights(x, blocking)
    idle = undefined | idle_codes(parts | given, blocking)
    free = undefined | (idle & np.isfinite(given.get("codes", 0)))
    outputs = {"codes": expected_codes(parts["codes"], blocking, free)}
    for name in blocking.format.scales:
        marks = undefined.any() if name == "tensor_scale" else blocking.split(undefined).any(-1)
        outputs[name] = expected_scale(name, parts, blocking, np.asarray(marks))
    # Where a target gives its bytes alone, they stand for its codes.
    own = given if "codes" in seen else {"codes": np.where(idle, (parts | given)["codes"], parts["codes"])}
    return outputs | {"packed": expected_bytes(parts | own, blocking, seen.get("packed"))}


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
    noise = blocking.join(np.where(np.isfinite(size), gamma(ROUNDINGS) * size, 0)) * inexact
    real = rules[value_type](blocking.real, blocking.format)
    if real is FLOAT32:
        return {
            "y": Expected.within(blocking.join(values), noise + SMALLEST_SUBNORMAL * (noise > 0), FLOAT_BASIS * inexact)
        }
    y = Interval.through(real.nearest, blocking.join(values), noise)
    return {"y": Expected.near_tie(y, 0.0, f"{FLOAT_BASIS}, and one to {float_dtype}")}
