"""Integer kernels that stop at the accumulator, as ONNX's MatMulInteger and ConvInteger do.

Each yields the exact sums of products of the codes, less their zero points. Nothing is scaled or rounded.
"""

from typing import get_args

from qconform.reference.conventions.weighted.layer import summed
from qconform.reference.core.arguments import require_choice
from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.fixed_point import i64
from qconform.reference.tensors.grid import CodeType, ZeroPoint
from qconform.reference.tensors.kernels.convolution import Padding, Pair
from qconform.reference.tensors.kernels.weighted import complete_operands, convolution, matrices, second_type


def _complete(arguments: Arguments) -> None:
    require_choice("dtype", arguments["dtype"], get_args(CodeType))
    complete_operands(arguments)


@op(inputs={"a": "dtype", "b": second_type}, complete=_complete)
def integer_matmul(
    a: Array,
    b: Array,
    *,
    dtype: CodeType,
    a_zero_point: int = 0,
    b_zero_point: ZeroPoint = 0,
    b_dtype: CodeType = DERIVED,
    threads: int = 1,
    rules: Rules,
) -> Outputs:
    """The sums of `a` [..., n, k] times `b` [..., k, m], whose leading axes broadcast.

    >>> integer_matmul(a=[[255, 255]], b=[[127], [127]], dtype="uint8", b_dtype="int8", a_zero_point=1).tolist()
    [[64516]]
    """
    layer = matrices(a, 1.0, a_zero_point, b, 1.0, b_zero_point)
    return {"y": Expected.exact(i64(summed(layer, None, rules).sums))}


@op(inputs={"x": "dtype", "w": second_type}, complete=_complete)
def integer_conv2d(
    x: Array,
    w: Array,
    *,
    dtype: CodeType,
    x_zero_point: int = 0,
    w_zero_point: ZeroPoint = 0,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    w_dtype: CodeType = "int8",
    threads: int = 1,
    rules: Rules,
) -> Outputs:
    """The sums of a convolution of NCHW `x` with OIHW `w`. Padding holds `x_zero_point`.

    >>> integer_conv2d(x=[[[[5, 7]]]], w=[[[[1, 2]]]], dtype="int8", x_zero_point=3, padding=[0, 1]).tolist()
    [[[[4, 10, 4]]]]
    """
    layer = convolution(x, 1.0, x_zero_point, w, 1.0, w_zero_point, (stride, padding, dilation, groups), None)
    return {"y": Expected.exact(i64(summed(layer, None, rules).sums))}
