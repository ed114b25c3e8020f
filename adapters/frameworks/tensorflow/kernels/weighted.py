"""The uniform quantized ops, chained: sum into qint32, add the bias, requantize."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.util.quantization.uniform_quant_ops_attr_pb2 import UniformQuantizedConvolutionDimensionNumbersAttr

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.kernels import Kernel, as_codes
from qconform.adapters.frameworks.tensorflow import compiled, get, require_uniform_kernels

_INT4, _INT8, _INT32 = (-8, 7), (-128, 127), (-(2**31), 2**31 - 1)


def qlinear(call: Call, **arguments: Any) -> Outputs:
    kernel = Kernel(arguments, ["int4"])
    return {"y": _chain(call, kernel, "UniformQuantizedDot", kernel.x.values, kernel.w.values.T, 1)}


def qconv2d(call: Call, **arguments: Any) -> Outputs:
    return convolution(call, Kernel(arguments, ["int4"]))


def convolution(call: Call, kernel: Kernel) -> Outputs:
    margins = np.array([kernel.before, kernel.after])
    return _convolution(call, kernel, kernel.w.values.transpose(2, 3, 1, 0), margins, window_strides=kernel.stride)


def qconv_transpose2d(call: Call, **arguments: Any) -> Outputs:
    """A convolution with a dilated input and a mirrored filter, which is how XLA and this op spell it."""
    kernel = Kernel(arguments, ["int4"])
    w = kernel.w.values
    whole = (np.array(w.shape[2:]) - 1) * kernel.dilation
    margins = np.array([whole - kernel.before, whole - kernel.after + kernel.output_padding])
    supported_if((margins >= 0).all(), "UniformQuantizedConvolution takes no negative padding")
    grouped = w.reshape(kernel.groups, -1, *w.shape[1:])[..., ::-1, ::-1].transpose(3, 4, 1, 0, 2)
    return _convolution(call, kernel, grouped.reshape(*grouped.shape[:3], -1), margins, lhs_dilation=kernel.stride)


def qbatch_matmul(call: Call, **arguments: Any) -> Outputs:
    return matmul(call, Kernel(arguments, ["int4"]))


def matmul(call: Call, kernel: Kernel) -> Outputs:
    supported_if(kernel.x.values.ndim == kernel.w.values.ndim == 2, "UniformQuantizedDot takes single matrices only")
    return {"y": _chain(call, kernel, "UniformQuantizedDot", kernel.x.values, kernel.w.values, 1)}


def _convolution(call: Call, kernel: Kernel, hwio: Array, margins: Array, **attributes: Any) -> Outputs:
    """XLA lowers NHWC only. Run eagerly, the op gets the layout that the case asks for."""
    last = kernel.channels_last or call.variant == "xla"
    channels, plane = (3, [1, 2]) if last else (1, [2, 3])
    numbers = UniformQuantizedConvolutionDimensionNumbersAttr(
        input_batch_dimension=0,
        input_feature_dimension=channels,
        input_spatial_dimensions=plane,
        kernel_input_feature_dimension=2,
        kernel_output_feature_dimension=3,
        kernel_spatial_dimensions=[0, 1],
        output_batch_dimension=0,
        output_feature_dimension=channels,
        output_spatial_dimensions=plane,
    )
    y = _chain(
        call,
        kernel,
        "UniformQuantizedConvolution",
        kernel.x.values.transpose(0, 2, 3, 1) if last else kernel.x.values,
        hwio,
        channels,
        padding="EXPLICIT",
        explicit_padding=margins.T.ravel().tolist(),
        rhs_dilation=kernel.dilation,
        feature_group_count=kernel.groups,
        dimension_numbers=numbers.SerializeToString(),
        **attributes,
    )
    return {"y": y.transpose(0, 3, 1, 2) if last else y}


def _side(name: str, scales: Array, zero_points: Array, ends: tuple[int, int], axis: int) -> dict[str, Any]:
    """The arguments that describe one operand or result."""
    return {
        f"{name}_scales": scales,
        f"{name}_zero_points": zero_points,
        f"{name}_quantization_min_val": ends[0],
        f"{name}_quantization_max_val": ends[1],
        f"{name}_quantization_axis": axis if scales.ndim else -1,
    }


def _chain(call: Call, kernel: Kernel, op: str, lhs: Array, rhs: Array, channels: int, **attributes: Any) -> Array:
    """The scales are constants, as XLA requires of these ops. `channels` is the result's channel axis."""
    require_uniform_kernels(call)
    implemented_if(kernel.threads == 1, "use several threads")
    bias = kernel.integer_bias("the uniform ops take a qint32 bias only")
    x, w, y = kernel.x.to("int8"), kernel.w.to("int8"), kernel.y.to("int8")
    requantizes = kernel.y.dtype != "int32"

    def sums(name: str, axis: int = channels) -> dict[str, Any]:
        return _side(name, kernel.bias_scale, np.zeros_like(w.zero_point), _INT32, axis)

    def apply(lhs: tf.Tensor, rhs: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        total = getattr(tf.raw_ops, op)(
            lhs=lhs,
            rhs=rhs,
            Tout=tf.qint32,
            **_side("lhs", x.scale, x.zero_point, _INT8, -1),
            **_side("rhs", w.scale, w.zero_point, _INT4 if kernel.w_dtype == "int4" else _INT8, len(rhs.shape) - 1),
            **sums("output"),
            **attributes,
        )
        if kernel.bias is not None:
            along = channels + len(bias.shape) - len(total.shape)
            total = tf.raw_ops.UniformQuantizedAdd(
                lhs=total, rhs=bias, **sums("lhs"), **sums("rhs", along), **sums("output")
            )
        if not requantizes:
            return total
        lowest, highest = as_codes(np.array([kernel.lowest, kernel.qmax], kernel.y.dtype), "int8").tolist()
        output = _side("output", y.scale, y.zero_point, (lowest, highest), -1)
        return tf.raw_ops.UniformRequantize(input=total, Tout=tf.qint8, **sums("input"), **output)

    call.using(f"tf.raw_ops.{op}" + " and UniformRequantize" * requantizes)
    codes = [tf.constant(as_codes(values, "int8"), tf.qint8) for values in (lhs, rhs)]
    shaped = tf.constant(bias.reshape(-1, *[1] * (lhs.ndim - 1 - channels)), tf.qint32)
    result = get(call, compiled(call, apply)(*codes, shaped))
    return as_codes(result.view(np.int8), kernel.y.dtype) if requantizes else result.view(np.int32)


def integer_matmul(call: Call, **arguments: Any) -> Outputs:
    return matmul(call, Kernel.of_sums(arguments))


def integer_conv2d(call: Call, **arguments: Any) -> Outputs:
    return convolution(call, Kernel.of_sums(arguments))
