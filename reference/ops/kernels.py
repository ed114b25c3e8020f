"""Integer kernels with weights: matrix products and convolutions.

Each takes the exact sum of (x - x_zero_point) * (w - w_zero_point), adds the bias, multiplies by the exact value of
x_scale * w_scale / y_scale, rounds half to even, adds y_zero_point and saturates. `channels_last` and `threads` say how
a target is to run the case, and never change the answer.
"""

from typing import get_args

import numpy as np

from qconform.reference.conventions import reconversion  # noqa: F401 (registers its conventions)
from qconform.reference.conventions.kernels import bias_axis, output_codes
from qconform.reference.core.arguments import InvalidArgument, require, require_choice, require_room, require_shape
from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.memo import remembered
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.convolution import Geometry, Padding, Pair, as_pair
from qconform.reference.tensors.grid import CodeType, Grid, Scale, ZeroPoint, as_scale, as_zero_point, complete_range
from qconform.reference.tensors.layer import Layer
from qconform.reference.tensors.loops import MOST_THREADS
from qconform.reference.tensors.operands import output_grid, whole_grid

_INPUTS = {"x": "dtype", "w": "w_dtype", "bias": "int32", "float_bias": "float32"}


def _complete(arguments: Arguments) -> None:
    complete_range(arguments)
    second = "w_dtype" if "w_dtype" in arguments else "b_dtype"
    arguments[second] = arguments[second] or arguments["dtype"]
    require_choice(second, arguments[second], get_args(CodeType))
    require(1 <= arguments["threads"] <= MOST_THREADS, "threads", f"is out of range; give 1 to {MOST_THREADS}")


@op(inputs=_INPUTS, complete=_complete)
def qlinear(
    x: Array,
    w: Array,
    bias: Array | None = None,
    float_bias: Array | None = None,
    *,
    x_scale: float,
    x_zero_point: int,
    w_scale: Scale,
    y_scale: float,
    y_zero_point: int,
    dtype: CodeType,
    w_zero_point: ZeroPoint = 0,
    relu: bool = False,
    w_dtype: CodeType = "int8",
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    threads: int = 1,
    rules: Rules,
) -> Outputs:
    """A fully connected layer on codes: `x` [n, k] times the transpose of `w` [out, k].

    `bias` counts steps of x_scale * w_scale. `float_bias`, given in its place, is a real value.

    >>> qlinear(x=[[255, 255]], w=[[127, 127]], x_scale=1, x_zero_point=0, w_scale=1, y_scale=512, y_zero_point=0,
    ...         dtype="uint8").tolist()
    [[127]]
    """
    require(x.ndim == 2 and x.size, "x", f"has shape {list(x.shape)}; give [n, k], neither of them 0")
    fits = w.ndim == 2 and w.size and w.shape[1] == x.shape[1]
    require(fits, "w", f"has shape {list(w.shape)}; give [out, {x.shape[1]}], as x has {x.shape[1]} columns")
    layer = _product("xw", x, x_scale, x_zero_point, w, w_scale, w_zero_point)
    grid = _output_grid(y_scale, y_zero_point, dtype, qmin, qmax, relu)
    codes = output_codes(layer, _bias(layer, bias, float_bias), grid, relu, rules)
    return {"y": Expected(codes.astype(dtype))}


@op(inputs=_INPUTS, complete=_complete)
def qconv2d(
    x: Array,
    w: Array,
    bias: Array | None = None,
    float_bias: Array | None = None,
    *,
    x_scale: float,
    x_zero_point: int,
    w_scale: Scale,
    y_scale: float,
    y_zero_point: int,
    dtype: CodeType,
    w_zero_point: ZeroPoint = 0,
    relu: bool = False,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    w_dtype: CodeType = "int8",
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    channels_last: bool = False,
    threads: int = 1,
    rules: Rules,
) -> Outputs:
    """A convolution on codes, of NCHW `x` with OIHW `w`. Padding holds the real value 0, which is `x_zero_point`.

    >>> qconv2d(x=[[[[5, 7]]]], w=[[[[1, 2]]]], x_scale=1, x_zero_point=3, w_scale=1, y_scale=1, y_zero_point=0,
    ...         dtype="int8", padding=[0, 1]).tolist()
    [[[[4, 10, 4]]]]
    """
    layer = _convolution(x, x_scale, x_zero_point, w, w_scale, w_zero_point, (stride, padding, dilation, groups), None)
    grid = _output_grid(y_scale, y_zero_point, dtype, qmin, qmax, relu)
    codes = output_codes(layer, _bias(layer, bias, float_bias), grid, relu, rules)
    return {"y": Expected(codes.astype(dtype))}


@op(inputs=_INPUTS, complete=_complete)
def qconv_transpose2d(
    x: Array,
    w: Array,
    bias: Array | None = None,
    float_bias: Array | None = None,
    *,
    x_scale: float,
    x_zero_point: int,
    w_scale: Scale,
    y_scale: float,
    y_zero_point: int,
    dtype: CodeType,
    w_zero_point: ZeroPoint = 0,
    relu: bool = False,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    output_padding: Pair = 0,
    w_dtype: CodeType = "int8",
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    channels_last: bool = False,
    threads: int = 1,
    rules: Rules,
) -> Outputs:
    """A transposed convolution on codes, of NCHW `x` with IOHW `w`. `padding` is cut off the result.

    >>> qconv_transpose2d(x=[[[[1, 10]]]], w=[[[[1, 2, 3]]]], x_scale=1, x_zero_point=0, w_scale=1, y_scale=1,
    ...                   y_zero_point=0, dtype="int8", stride=2).tolist()
    [[[[1, 2, 13, 20, 30]]]]
    """
    window = stride, padding, dilation, groups
    layer = _convolution(x, x_scale, x_zero_point, w, w_scale, w_zero_point, window, output_padding)
    grid = _output_grid(y_scale, y_zero_point, dtype, qmin, qmax, relu)
    codes = output_codes(layer, _bias(layer, bias, float_bias), grid, relu, rules)
    return {"y": Expected(codes.astype(dtype))}


@op(inputs={"a": "dtype", "b": "b_dtype", "bias": "int32"}, complete=_complete)
def qbatch_matmul(
    a: Array,
    b: Array,
    bias: Array | None = None,
    *,
    a_scale: float,
    a_zero_point: int,
    b_scale: Scale,
    b_zero_point: ZeroPoint,
    y_scale: float,
    y_zero_point: int,
    dtype: CodeType,
    relu: bool = False,
    b_dtype: CodeType = DERIVED,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    threads: int = 1,
    rules: Rules,
) -> Outputs:
    """Matrix products on codes, `a` [..., n, k] times `b` [..., k, m], whose leading axes broadcast.

    `bias` has one value a column, and `b_scale` and `b_zero_point` may have.

    >>> qbatch_matmul(a=[[[1, 2]], [[3, 4]]], b=[[5], [6]], a_scale=1, a_zero_point=0, b_scale=1, b_zero_point=0,
    ...               y_scale=2, y_zero_point=0, dtype="int8").tolist()
    [[[8]], [[20]]]
    """
    require(a.ndim >= 2 and a.size, "a", f"has shape {list(a.shape)}; give [..., n, k], none of them 0")
    fits = b.ndim >= 2 and b.size and b.shape[-2] == a.shape[-1]
    require(fits, "b", f"has shape {list(b.shape)}; give [..., {a.shape[-1]}, m], as a has {a.shape[-1]} columns")
    if any(1 not in sizes and sizes[0] != sizes[1] for sizes in zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)):
        raise InvalidArgument(
            "b", f"has leading axes {list(b.shape[:-2])}; give 1, or those of a, {list(a.shape[:-2])}"
        )
    columns = b.shape[-1]
    layer = _product("ab", a, a_scale, a_zero_point, b.swapaxes(-1, -2), b_scale, b_zero_point)
    if bias is not None:
        require_shape("bias", bias, (columns,))
        bias = rules[bias_axis](bias, (a.shape[-2], columns))
    grid = _output_grid(y_scale, y_zero_point, dtype, qmin, qmax, relu)
    return {"y": Expected(output_codes(layer, bias, grid, relu, rules).astype(dtype))}


def _one_or_each(field: str, values: Array, outputs: int) -> Array:
    if values.size == 1:
        return values.reshape(())
    require(
        values.shape == (outputs,), field, f"has {values.size} values; give one, or {outputs}: one an output channel"
    )
    return values


def _activations(name: str, codes: Array, scale: float, zero_point: int) -> tuple[Array, Array, int]:
    grid = whole_grid(name, scale, zero_point, codes.dtype.name)
    return codes, grid.scale, int(grid.zero_point)


def _weights(name: str, codes: Array, scale: Scale, zero_point: ZeroPoint, outputs: int) -> tuple[Array, Array, Array]:
    scales, zero_points, limits = f"{name}_scale", f"{name}_zero_point", np.iinfo(codes.dtype)
    return (
        codes,
        _one_or_each(scales, as_scale(scales, scale), outputs),
        _one_or_each(zero_points, as_zero_point(zero_points, zero_point, limits.min, limits.max), outputs),
    )


@remembered
def _product(
    names: str, x: Array, x_scale: float, x_zero_point: int, w: Array, w_scale: Scale, w_zero_point: ZeroPoint
) -> Layer:
    require_room(names[1], [*np.broadcast_shapes(x.shape[:-2], w.shape[:-2]), x.shape[-2], w.shape[-2]])
    weights = _weights(names[1], w, w_scale, w_zero_point, w.shape[-2])
    return Layer(*_activations(names[0], x, x_scale, x_zero_point), *weights)


@remembered
def _convolution(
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


def _bias(layer: Layer, bias: Array | None, float_bias: Array | None) -> Array | None:
    if float_bias is not None:
        require(bias is None, "float_bias", "is given along with bias; give one of the two")
        require_shape("float_bias", float_bias, (layer.outputs,))
        require(np.isfinite(float_bias).all(), "float_bias", "is not finite; give finite float32 values")
        return layer.per_output(float_bias)
    if bias is None:
        return None
    require_shape("bias", bias, (layer.outputs,))
    return layer.per_output(bias)


@remembered
def _output_grid(scale: float, zero_point: int, dtype: str, qmin: int, qmax: int, relu: bool) -> Grid:
    require(not relu or zero_point <= qmax, "qmax", "is below y_zero_point, so relu leaves no code; raise it")
    return output_grid(scale, zero_point, dtype, qmin, qmax)
