"""Integer kernels with weights: matrix products and convolutions.

Each takes the exact sum of (x - x_zero_point) * (w - w_zero_point), adds the bias, multiplies by the exact value of
x_scale * w_scale / y_scale, rounds half to even, adds y_zero_point and saturates. `channels_last` and `threads` say how
a target is to run the case, and never change the answer.
"""

from qconform.reference.conventions.weighted.float_product import matrices_in_use
from qconform.reference.conventions.weighted.layer import bias_axis, output_codes
from qconform.reference.conventions.weighted.narrow_weights import unpacked_filters
from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import DERIVED, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.grid import ActivationType, Scale, ZeroPoint
from qconform.reference.tensors.kernels.convolution import Padding, Pair
from qconform.reference.tensors.kernels.weighted import (
    INPUTS,
    WeightType,
    bias_type,
    checked_bias,
    complete_kernel,
    convolution,
    kernel_grid,
    linear,
    matrices,
    second_type,
)


@op(inputs=INPUTS, complete=complete_kernel)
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
    dtype: ActivationType,
    w_zero_point: ZeroPoint = 0,
    relu: bool = False,
    w_dtype: WeightType = "int8",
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
    layer = linear(x, x_scale, x_zero_point, w, w_scale, w_zero_point)
    grid = kernel_grid(y_scale, y_zero_point, dtype, qmin, qmax, relu)
    codes = output_codes(layer, checked_bias(layer, bias, float_bias), grid, relu, rules)
    return {"y": Expected.exact(codes.astype(dtype))}


@op(inputs=INPUTS, complete=complete_kernel)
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
    dtype: ActivationType,
    w_zero_point: ZeroPoint = 0,
    relu: bool = False,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    w_dtype: WeightType = "int8",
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
    layer = convolution(x, x_scale, x_zero_point, w, w_scale, w_zero_point, (stride, padding, dilation, groups), None)
    if w_dtype == "int4":
        layer = rules[unpacked_filters](layer)
    grid = kernel_grid(y_scale, y_zero_point, dtype, qmin, qmax, relu)
    codes = output_codes(layer, checked_bias(layer, bias, float_bias), grid, relu, rules)
    return {"y": Expected.exact(codes.astype(dtype))}


@op(inputs=INPUTS, complete=complete_kernel)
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
    dtype: ActivationType,
    w_zero_point: ZeroPoint = 0,
    relu: bool = False,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    output_padding: Pair = 0,
    w_dtype: WeightType = "int8",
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
    layer = convolution(x, x_scale, x_zero_point, w, w_scale, w_zero_point, window, output_padding)
    grid = kernel_grid(y_scale, y_zero_point, dtype, qmin, qmax, relu)
    codes = output_codes(layer, checked_bias(layer, bias, float_bias), grid, relu, rules)
    return {"y": Expected.exact(codes.astype(dtype))}


@op(inputs={"a": "dtype", "b": second_type, "bias": bias_type}, complete=complete_kernel)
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
    dtype: ActivationType,
    relu: bool = False,
    b_dtype: WeightType = DERIVED,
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
    layer = matrices(a, a_scale, a_zero_point, b, b_scale, b_zero_point)
    grid = kernel_grid(y_scale, y_zero_point, dtype, qmin, qmax, relu)
    if (bias := checked_bias(layer, bias, None)) is not None:
        bias = rules[bias_axis](bias, (a.shape[-2], b.shape[-1]))
    layers = rules[matrices_in_use](layer, grid) if bias is None else (layer,)
    return {"y": Expected(tuple(output_codes(each, bias, grid, relu, rules).astype(dtype) for each in layers))}
