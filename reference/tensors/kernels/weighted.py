"""The arguments of an integer kernel with weights: their types, their checks, and the layer that they make."""

from typing import Literal, get_args

import numpy as np

from qconform.reference.core.arguments import (
    InvalidArgument,
    as_finite,
    as_tensor,
    one_or_each,
    require,
    require_axes,
    require_choice,
    require_room,
    require_shape,
)
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.memo import remembered
from qconform.reference.core.registry import Arguments, InputType
from qconform.reference.tensors.formats import CODE_FORMATS
from qconform.reference.tensors.grid import Grid, Scale, ZeroPoint, as_scale, as_zero_point, complete_activation_range
from qconform.reference.tensors.kernels.convolution import Geometry, Padding, Pair, as_pair
from qconform.reference.tensors.kernels.layer import Layer
from qconform.reference.tensors.kernels.loops import MOST_THREADS
from qconform.reference.tensors.kernels.operands import output_grid, whole_grid

#: Codes of 4 bits travel one to a byte.
WeightType = Literal["int8", "uint8", "int4", "uint4", "int16"]

#: Within these limits, a sum and its bias stay below 2^53, and so are exact in float64.
_LARGEST_BIAS = 2**52
_LONGEST_WIDE_SUM = 2**20


def _second(arguments: Arguments) -> str:
    """The name of the second operand."""
    return "w" if "w" in arguments else "b"


def second_type(arguments: Arguments) -> str:
    return CODE_FORMATS[arguments[f"{_second(arguments)}_dtype"]].storage


def bias_type(arguments: Arguments) -> str:
    return "int64" if arguments["dtype"] == "int16" else "int32"


INPUTS: dict[str, InputType] = {"x": "dtype", "w": second_type, "bias": bias_type, "float_bias": "float32"}


def complete_kernel(arguments: Arguments) -> None:
    complete_activation_range(arguments)
    complete_operands(arguments)


def complete_operands(arguments: Arguments) -> None:
    """Default the type of the second operand to that of the first, and check that it holds what is given."""
    name = _second(arguments)
    dtype = arguments[f"{name}_dtype"] = arguments[f"{name}_dtype"] or arguments["dtype"]
    require_choice(f"{name}_dtype", dtype, get_args(WeightType))
    require(1 <= arguments["threads"] <= MOST_THREADS, "threads", f"is out of range; give 1 to {MOST_THREADS}")
    if CODE_FORMATS[dtype].bits < 8:
        low, high = CODE_FORMATS[dtype].limits
        for field in (name, f"{name}_zero_point"):
            if arguments[field] is not None:
                codes = as_tensor(field, arguments[field], "int32")
                inside = ((low <= codes) & (codes <= high)).all()
                require(inside, field, f"has values outside {dtype}; give whole numbers from {low} to {high}")


def _activations(name: str, codes: Array, scale: float, zero_point: int) -> tuple[Array, Array, int]:
    grid = whole_grid(name, scale, zero_point, codes.dtype.name)
    return codes, grid.scale, int(grid.zero_point)


def _weights(name: str, codes: Array, scale: Scale, zero_point: ZeroPoint, outputs: int) -> tuple[Array, Array, Array]:
    scales, zero_points, limits = f"{name}_scale", f"{name}_zero_point", np.iinfo(codes.dtype)
    short = codes.itemsize == 1 or codes.size // outputs <= _LONGEST_WIDE_SUM
    require(short, name, f"has 16 bits, and sums of more than {_LONGEST_WIDE_SUM:,} products; split the case")
    return (
        codes,
        one_or_each(scales, as_scale(scales, scale), outputs, "output channel"),
        one_or_each(
            zero_points, as_zero_point(zero_points, zero_point, limits.min, limits.max), outputs, "output channel"
        ),
    )


@remembered
def linear(x: Array, x_scale: float, x_zero_point: int, w: Array, w_scale: Scale, w_zero_point: ZeroPoint) -> Layer:
    require_axes("x", x, 2, "[n, k]")
    fits = w.ndim == 2 and w.size and w.shape[1] == x.shape[1]
    require(fits, "w", f"has shape {list(w.shape)}; give [out, {x.shape[1]}], as x has {x.shape[1]} columns")
    require_room("w", [len(x), len(w)])
    return Layer(*_activations("x", x, x_scale, x_zero_point), *_weights("w", w, w_scale, w_zero_point, len(w)))


@remembered
def matrices(a: Array, a_scale: float, a_zero_point: int, b: Array, b_scale: Scale, b_zero_point: ZeroPoint) -> Layer:
    require(a.ndim >= 2 and a.size, "a", f"has shape {list(a.shape)}; give [..., n, k], none of them 0")
    fits = b.ndim >= 2 and b.size and b.shape[-2] == a.shape[-1]
    require(fits, "b", f"has shape {list(b.shape)}; give [..., {a.shape[-1]}, m], as a has {a.shape[-1]} columns")
    if any(1 not in sizes and sizes[0] != sizes[1] for sizes in zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)):
        raise InvalidArgument(
            "b", f"has leading axes {list(b.shape[:-2])}; give 1, or those of a, {list(a.shape[:-2])}"
        )
    require_room("b", [*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]])
    weights = _weights("b", b.swapaxes(-1, -2), b_scale, b_zero_point, b.shape[-1])
    return Layer(*_activations("a", a, a_scale, a_zero_point), *weights)


@remembered
def convolution(
    x: Array,
    x_scale: float,
    x_zero_point: int,
    w: Array,
    w_scale: Scale,
    w_zero_point: ZeroPoint,
    window: tuple[Pair, Padding, Pair, int],
    output_padding: Pair | None,
) -> Layer:
    geometry = Geometry.of(*window)
    extra = None if output_padding is None else as_pair("output_padding", output_padding, 0)
    shape = geometry.output_shape(x, w) if extra is None else geometry.transposed_shape(x, w, extra)
    weights = _weights("w", w, w_scale, w_zero_point, shape[1])
    return Layer(*_activations("x", x, x_scale, x_zero_point), *weights, geometry, extra)


def checked_bias(layer: Layer, bias: Array | None, float_bias: Array | None) -> Array | None:
    if float_bias is not None:
        require(bias is None, "float_bias", "is given along with bias; give one of the two")
        require_shape("float_bias", float_bias, (layer.outputs,))
        return layer.per_output(as_finite("float_bias", float_bias))
    if bias is None:
        return None
    require_shape("bias", bias, (layer.outputs,))
    fits = np.abs(f64(bias)).max() <= _LARGEST_BIAS
    require(fits, "bias", "is past 2^52 in size, where sums are no longer exact; give larger scales")
    return layer.per_output(bias)


@remembered
def kernel_grid(scale: float, zero_point: int, dtype: str, qmin: int, qmax: int, relu: bool) -> Grid:
    require(not relu or zero_point <= qmax, "qmax", "is below y_zero_point, so relu leaves no code; raise it")
    return output_grid(scale, zero_point, dtype, qmin, qmax)
