"""A product of float activations and quantized weights, as ONNX Runtime's MatMulNBits defines it.

To that come float codes and an offset for each block, which other formats have. Two params only choose a kernel, and
leave the ground truth as it is: `accuracy` is the narrowest type to which it may round the activations, and `fed` names
the operands that arrive with each call, beside x, and are no constants.
"""

from typing import Literal

import numpy as np

from qconform.reference.conventions.blockwise.narrow_activations import ACCURACIES, activations_read
from qconform.reference.conventions.blockwise.weight_only import (
    before_bias,
    result_rounding,
    result_type,
    weight_values,
    weights_read,
)
from qconform.reference.core.arguments import (
    as_tensor,
    require,
    require_axes,
    require_choice,
    require_room,
    require_shape,
)
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.expected import Expected, Interval, Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.floats import SINGLE
from qconform.reference.numerics.summation import summation_error, unit_of_rows
from qconform.reference.tensors.blockwise.coded_weights import (
    WEIGHT_FORMATS,
    CodedWeights,
    WeightFormatName,
    code_values,
    middle,
)
from qconform.reference.tensors.blockwise.elements import Integers
from qconform.reference.tensors.formats import REAL_FORMATS, RealFormatName

#: Beside one for each addition: the zero point, two scales, their product, the offset, the activation and the bias.
_ROUNDINGS_OF_A_TERM = 7
_OF_A_BLOCK = ("scale", "zero_point", "offset")


def _complete(arguments: Arguments) -> None:
    """Round the floats to `float_dtype`, and give each block its own scale, zero point and offset."""
    require_choice("w_dtype", arguments["w_dtype"], list(WEIGHT_FORMATS))
    require_choice("float_dtype", arguments["float_dtype"], list(REAL_FORMATS))
    require_choice("accuracy", arguments["accuracy"] or ACCURACIES[0], ACCURACIES)
    real = REAL_FORMATS[arguments["float_dtype"]]
    w = arguments["w"] = as_tensor("w", arguments["w"], WEIGHT_FORMATS[arguments["w_dtype"]].storage)
    require_axes("w", w, 2, "[out, k]")
    if arguments["block_size"] is DERIVED:
        arguments["block_size"] = w.shape[1]
    require(arguments["block_size"] > 0, "block_size", "is not positive; give 1 or more, or leave it out")
    shape = len(w), -(-w.shape[1] // arguments["block_size"])
    for name in ("x", "bias", *_OF_A_BLOCK):
        if arguments[name] is not None:
            values = real.nearest(as_tensor(name, arguments[name], "float32"))
            require(np.isfinite(values).all(), name, f"holds NaN, or a value beyond {real.name}; give finite values")
            arguments[name] = np.full(shape, values) if name in _OF_A_BLOCK and values.ndim == 0 else values
            if name in _OF_A_BLOCK:
                require_shape(name, arguments[name], shape)


@op(
    inputs={
        "w": lambda arguments: WEIGHT_FORMATS[arguments["w_dtype"]].storage,
        **dict.fromkeys(_OF_A_BLOCK, "float32"),
        "block_index": "int32",
        "x": "float32",
        "bias": "float32",
    },
    complete=_complete,
)
def weight_only_matmul(
    x: Array,
    w: Array,
    scale: Array,
    zero_point: Array | None = None,
    offset: Array | None = None,
    block_index: Array | None = None,
    bias: Array | None = None,
    *,
    w_dtype: WeightFormatName = "uint4",
    block_size: int = DERIVED,
    float_dtype: RealFormatName = "float32",
    accuracy: Literal["float32", "float16", "bfloat16", "int8"] | None = None,
    fed: list[Literal["w", "scale", "zero_point", "bias"]] | None = None,
    rules: Rules,
) -> Outputs:
    """Multiply float activations by the weights (w - zero_point) * scale + offset, add a bias, and round once.

    `x` is [..., k] and `w` is [out, k]. Each `block_size` columns of a row share a scale, a zero point and an offset,
    unless `block_index` names the block of each column. Without a zero point, unsigned codes count from their middle.

    >>> weight_only_matmul(x=[[1, 2, 3, 4]], w=[[9, 10, 8, 0]], scale=[[0.5, 2]], block_size=2).tolist()
    [[-61.5]]
    """
    weights, real = _weights(w, w_dtype, scale, zero_point, offset, block_size, block_index), REAL_FORMATS[float_dtype]
    fits = x.ndim >= 1 and x.size and x.shape[-1] == w.shape[1]
    require(fits, "x", f"has shape {list(x.shape)}; give [..., {w.shape[1]}], with one row or more")
    shape = (*x.shape[:-1], len(w))
    require_room("w", shape)
    added = np.zeros(len(w)) if bias is None else f64(bias)
    require_shape("bias", added, (len(w),))

    rows = activations_read(x.reshape(-1, w.shape[1]), block_size, accuracy, rules)
    weights = weights_read(weights, fed or (), rules)
    values = rules[weight_values](weights.values, real)
    total, error = rows.times(values, weights), _error(rows.values, weights, added) + rows.doubt(values)

    def stored(product: Array) -> Array:
        biased = rules[result_type](rules[before_bias](product, weights, real) + added)
        return rules[result_rounding](biased, real).reshape(shape)

    y = Interval.through(stored, total, error)
    basis = f"a float32 sum in any order, rounded to {real.name}; it is exact where float32 holds every partial sum"
    other = np.where(np.isinf(y.radius), y.far_end, y.centre).reshape(total.shape)
    other = np.where(rows.overflowed, np.nan, other).reshape(shape)
    # What one code of each activation is worth, or one unit in the last place of each product.
    worth = np.maximum(rows.scale, 2 * real.precision.unit_roundoff * np.abs(rows.values)) @ np.abs(values).T
    worth = np.where(rows.overflowed, 0, worth).reshape(shape)
    return {"y": Expected.within(y.centre, y.radius, basis, inherited_scale=worth).or_else(other)}


def _weights(
    w: Array,
    w_dtype: str,
    scale: Array,
    zero_point: Array | None,
    offset: Array | None,
    block_size: int,
    block_index: Array | None,
) -> CodedWeights:
    code = WEIGHT_FORMATS[w_dtype]
    (lowest, highest), is_integer = code.limits, isinstance(code, Integers)
    held = lowest <= w.min() and w.max() <= highest if is_integer else np.isin(w, code_values(code)).all()
    require(
        held, "w", f"holds something other than codes of {w_dtype}; give its values, from {lowest:g} to {highest:g}"
    )
    require(zero_point is None or is_integer, "zero_point", f"cannot shift {w_dtype}; leave it out")
    blocks = np.arange(w.shape[1]) // block_size if block_index is None else block_index
    require_shape("block_index", blocks, w.shape[1:])
    last = scale.shape[1] - 1
    require(blocks.min() >= 0 and blocks.max() <= last, "block_index", f"names no block; give 0 to {last}")
    zero_point = np.full_like(scale, middle(code)) if zero_point is None else zero_point
    return CodedWeights(
        w, code, scale, zero_point, np.zeros_like(scale) if offset is None else offset, block_size, blocks
    )


def _error(x: Array, weights: CodedWeights, bias: Array) -> Array:
    """Of the sums, which are kept in float32 whatever the type of the operands."""
    unit = np.minimum(np.outer(unit_of_rows(x), _unit(weights)), unit_of_rows(bias[:, None]))
    roundings = np.count_nonzero(x, axis=1, keepdims=True) + _ROUNDINGS_OF_A_TERM
    return summation_error(np.abs(x) @ weights.magnitudes.T + np.abs(bias), unit, roundings, SINGLE)


def _unit(weights: CodedWeights) -> Array:
    """For each row, a power of two that divides every part of every weight."""
    is_integer = isinstance(weights.code, Integers)
    of_codes = np.minimum(unit_of_rows(weights.zero_point), 1) if is_integer else unit_of_rows(weights.codes)
    return np.asarray(np.minimum(of_codes * unit_of_rows(weights.scale), unit_of_rows(weights.offset)))
