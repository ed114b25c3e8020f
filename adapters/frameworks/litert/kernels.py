"""LiteRT's kernels are NHWC whatever `channels_last` says. Those for int8, uint8 and int16 are separate code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.kernels import Kernel, as_codes
from qconform.adapters.arguments.unweighted import Output
from qconform.adapters.frameworks.litert.elementwise import fused_clamp
from qconform.adapters.frameworks.litert.interpreter import run
from qconform.adapters.frameworks.litert.model import Operator, Tensor, constant, fed, nibbles, options, result

OTHER_TYPES = "int16", "int4"
_NHWC, _NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def qlinear(call: Call, **arguments: Any) -> Outputs:
    layer = _Layer(call, arguments)
    x, w = layer.x.values, layer.w.values
    if layer.packs and call.variant == "xnnpack":
        supported_if(w.shape[1] % 2 == 0, "XNNPACK takes 4-bit weights in rows of whole bytes only")
    inputs = [layer.input(x), layer.weights(w, 0), layer.bias() if layer.has_bias else None]
    kind = f", {layer.kernel.granularity}"
    chosen = options("FullyConnected", fusedActivationFunction=layer.activation())
    return {"y": layer.run(Operator("FULLY_CONNECTED", inputs, [layer.output([len(x), len(w)])], chosen), kind=kind)}


def qconv2d(call: Call, **arguments: Any) -> Outputs:
    layer = _Layer(call, arguments)
    kernel, w = layer.kernel, layer.w.values
    supported_if(not layer.packs or call.variant != "xnnpack", "XNNPACK's convolutions take no 4-bit weights")
    x, sizes = layer.input(layer.x.values.transpose(_NHWC)), np.array(layer.x.values.shape[2:])
    reach = (np.array(w.shape[2:]) - 1) * kernel.dilation + 1
    padded = sizes + kernel.before + kernel.after
    y = layer.output([x.shape[0], *(padded - reach) // kernel.stride + 1, len(w)])
    same, first = _is_same(kernel, sizes, reach), []
    if not same and (padded > sizes).any():  # any other padding is an operator of its own, as the converter writes it
        margins = np.array([(0, 0), *zip(kernel.before, kernel.after, strict=True), (0, 0)], np.int32)
        wider = result([x.shape[0], *padded, x.shape[3]], x.dtype, x.scale, x.zero_point)
        first, x = [Operator("PAD", [x, constant(margins)], [wider])], wider
    fields = {
        **_window(kernel, same),
        "dilationHFactor": kernel.dilation[0],
        "dilationWFactor": kernel.dilation[1],
        "fusedActivationFunction": layer.activation(),
    }
    if kernel.depthwise:
        name, weights = "DEPTHWISE_CONV_2D", layer.weights(w.transpose(1, 2, 3, 0), 3)
        chosen = options("DepthwiseConv2D", depthMultiplier=len(w) // kernel.groups, **fields)
    else:
        name, weights, chosen = "CONV_2D", layer.weights(w.transpose(_NHWC), 0), options("Conv2D", **fields)
    kind = ", grouped" * (kernel.groups > 1 and not kernel.depthwise)
    return {"y": layer.run(Operator(name, [x, weights, layer.bias()], [y], chosen), first, kind=kind).transpose(_NCHW)}


def qconv_transpose2d(call: Call, **arguments: Any) -> Outputs:
    layer = _Layer(call, arguments)
    kernel, x, w = layer.kernel, layer.x.values, layer.w.values
    supported_if(kernel.groups == 1 and kernel.dilation == (1, 1), "TRANSPOSE_CONV has no groups and no dilation")
    supported_if(not layer.packs, "TRANSPOSE_CONV takes no 4-bit weights")
    reach = np.array(w.shape[2:])
    full = (np.array(x.shape[2:]) - 1) * kernel.stride + reach + kernel.output_padding
    cut = full - kernel.before - kernel.after
    same = (cut == np.array(x.shape[2:]) * kernel.stride).all() and _is_same(kernel, cut, reach)
    shape, final = (np.array([len(x), *sizes, kernel.outputs], np.int32) for sizes in (cut if same else full, cut))
    y, last = layer.output(shape.tolist()), []
    if (shape != final).any():
        start = np.array([0, *kernel.before, 0], np.int32)
        last = [Operator("SLICE", [y, constant(start), constant(final)], [layer.output(final.tolist())])]
    inputs = [constant(shape), layer.weights(w.transpose(1, 2, 3, 0), 0), layer.input(x.transpose(_NHWC))]
    inputs += [layer.bias()] if layer.has_bias else []
    chosen = options("TransposeConv", fusedActivationFunction=layer.activation(), **_window(kernel, same))
    return {"y": layer.run(Operator("TRANSPOSE_CONV", inputs, [y], chosen), last=last).transpose(_NCHW)}


def qbatch_matmul(call: Call, **arguments: Any) -> Outputs:
    layer = _Layer(call, arguments, "int16" if arguments["dtype"] == "int16" else "int8")
    kernel, a, b = layer.kernel, layer.x.values, layer.w
    kernel.require_whole_range()
    alike = not layer.packs and kernel.x.values.itemsize == kernel.w.values.itemsize
    supported_if(alike, "BATCH_MATMUL takes operands of one width")
    supported_if(not layer.has_bias and not kernel.relu, "BATCH_MATMUL has no bias and no fused ReLU")
    supported_if(not b.per_channel, "BATCH_MATMUL takes operands with one scale only")
    supported_if(b.symmetric or call.variant != "xnnpack", "XNNPACK takes a symmetric second operand only")
    supported_if(max(a.ndim, b.values.ndim) <= 5, "BATCH_MATMUL takes tensors up to rank 5")
    y = layer.output([*np.broadcast_shapes(a.shape[:-2], b.values.shape[:-2]), a.shape[-2], kernel.outputs])
    inputs = [layer.input(a), fed(b.values, b.scale, b.zero_point)]
    return {"y": layer.run(Operator("BATCH_MATMUL", inputs, [y], options("BatchMatMul")))}


def _is_same(kernel: Kernel, sizes: Array, reach: Array) -> bool:
    """Whether the padding is what SAME gives a window that moves over an image of these sizes."""
    total = np.maximum((sizes - 1) // kernel.stride * kernel.stride + reach - sizes, 0)
    return bool(
        (total // 2 == kernel.before).all() and (kernel.transposed or (total - total // 2 == kernel.after).all())
    )


def _window(kernel: Kernel, same: bool) -> dict[str, Any]:
    padding = schema.Padding.SAME if same else schema.Padding.VALID
    return {"padding": padding, "strideH": kernel.stride[0], "strideW": kernel.stride[1]}


class _Layer:
    """The tensors of one kernel. Scales a channel need the int8 kernels, and asymmetric weights the uint8 ones."""

    def __init__(self, call: Call, arguments: dict[str, Any], dtype: str = "") -> None:
        self.call = call
        self.kernel = kernel = Kernel(arguments, OTHER_TYPES)
        self.has_bias = kernel.bias is not None or kernel.float_bias is not None
        self.packs, is_wide = kernel.w_dtype == "int4", kernel.x.dtype == "int16"
        if is_wide:
            supported_if(call.variant != "xnnpack", "XNNPACK takes 8-bit activations only")
            supported_if(kernel.x.symmetric and kernel.y.symmetric, "its int16 tensors have no zero point")
        if is_wide or self.packs:
            supported_if(kernel.w.symmetric, "its int16 and int4 kernels take symmetric weights only")
        if not dtype:
            supported_if(kernel.w.symmetric or not kernel.w.per_channel, "weights with a scale a channel are symmetric")
            implemented_if(kernel.w_dtype != "int16", "give a layer 16-bit weights")
            signed = (kernel.w.per_channel or self.packs) and not is_wide
            dtype = "int8" if signed else kernel.x.dtype if kernel.w.symmetric else "uint8"
        self.x, self.y = kernel.x.to(dtype), kernel.y.to(dtype)
        self.w = kernel.w.to("int8" if is_wide and kernel.w_dtype != "int16" else dtype)

    def input(self, values: Array) -> Tensor:
        return fed(values, self.x.scale, self.x.zero_point)

    def output(self, shape: list[int]) -> Tensor:
        return result(shape, self.y.dtype, self.y.scale, self.y.zero_point)

    def weights(self, values: Array, axis: int) -> Tensor:
        stored = nibbles if self.packs else constant
        return stored(values, self.w.scale, self.w.zero_point, axis if self.w.per_channel else None)

    def bias(self) -> Tensor:
        values = self.kernel.integer_bias("its integer kernels take an integer bias only")
        return constant(values, self.kernel.bias_scale, 0, 0 if self.w.per_channel else None)

    def activation(self) -> Any:
        kernel, y = self.kernel, self.kernel.y
        return fused_clamp(Output(float(y.scale), int(y.zero_point), y.dtype, kernel.qmin, kernel.qmax, kernel.relu))

    def run(
        self, operator: Operator, first: Sequence[Operator] = (), last: Sequence[Operator] = (), kind: str = ""
    ) -> Array:
        kernel = self.kernel
        # With 16-bit activations, the type of the bias chooses that of the sums.
        has_wide_bias = any(tensor and tensor.dtype == "int64" for tensor in operator.inputs)
        types = self.x.dtype + " by int4" * self.packs + ", int64 bias" * has_wide_bias
        self.call.using(f"{operator.name}{kind}, {types}")
        return as_codes(run(self.call, *first, operator, *last, threads=kernel.threads), kernel.y.dtype)
