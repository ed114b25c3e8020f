"""The quantized kernels of a TorchScript model, as ops of the reference."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import output_of
from qconform.adapters.frameworks.torch.inspection.dispatch import Dispatch, as_tensor, plain
from qconform.adapters.frameworks.torch.kernels import elementwise, pooling, rescale, weighted
from qconform.adapters.frameworks.torch.kernels.activation import LAYER_NORM_API, activation_api, softmax_api
from qconform.adapters.inspection import checks
from qconform.adapters.inspection.records import Check, Tensor


def _bias(bias: torch.Tensor | None) -> Array | None:
    return None if bias is None else as_tensor(bias).values


def _is_channels_last(*tensors: torch.Tensor) -> bool:
    return all(x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last) for x in tensors)


def _layout(*tensors: torch.Tensor) -> str:
    return "channels_last" if _is_channels_last(*tensors) else "contiguous"


def _convolution(op: str, call: Call, dispatch: Dispatch) -> list[Check]:
    """The packed weights of a one-dimensional convolution are already those of a two-dimensional one."""
    x, packed = as_tensor(dispatch[0]).as_image(), dispatch[1]
    weights, bias = packed.unpack()
    w, groups = as_tensor(weights), packed.groups()
    window = {name: getattr(packed, name)() for name in ("stride", "padding", "dilation", "groups")}
    library = weighted.convolution_library(call, groups, not np.any(w.zero_point), packed.output_padding())
    if op == "qconv2d":
        api = weighted.convolution_api(library, 1 < groups == x.values.shape[1], np.ndim(w.scale) > 0)
    else:
        api, window["output_padding"] = f"torch.ops.quantized.conv_transpose2d, {library}", packed.output_padding()
    return [checks.weighted(op, api, x, w, dispatch.y.as_image(), float_bias=_bias(bias), relu=dispatch.relu, **window)]


def _linear(call: Call, dispatch: Dispatch) -> list[Check]:
    x, (weights, bias) = as_tensor(dispatch[0]), torch.ops.quantized.linear_unpack(dispatch[1])
    w = as_tensor(weights)
    api = weighted.linear_api(call, x.values.dtype.name, x.zero_point, np.ndim(w.scale) > 0)
    return [checks.linear(api, x, w, dispatch.y, float_bias=_bias(bias), relu=dispatch.relu)]


def _dynamic_linear(call: Call, dispatch: Dispatch) -> list[Check]:
    weights, bias = torch.ops.quantized.linear_unpack(dispatch[1])
    given = {"bias": _bias(bias), "relu": dispatch.relu, "reduce_range": bool(dispatch[2])}
    x, w = as_tensor(dispatch[0]).values, as_tensor(weights)
    return [checks.dynamic("torch.ops.quantized.linear_dynamic", x, w, dispatch.y.values, **given)]


def _lstm(call: Call, dispatch: Dispatch) -> list[Check]:
    """The tensors between its layers cannot be seen, so each layer runs on its own, and must give the same in all."""
    given = dispatch.arguments
    supported_if("batch_first" in given, "its input is a packed sequence")
    x, sides, found = dispatch[0], 1 + given["bidirectional"], []
    for first in range(0, len(given["params"]), sides):
        own = {"params": given["params"][first : first + sides], "hx": [h[first : first + sides] for h in given["hx"]]}
        y, _, c = dispatch.op(**given | own | {"input": x, "num_layers": 1})
        inputs, outputs = (as_tensor(item).values.swapaxes(0, int(given["batch_first"])) for item in (x, y))
        for side, values in enumerate(np.split(outputs, sides, -1)):
            h0, c0, last = (as_tensor(item).values[side] for item in (*own["hx"], c))
            time = slice(None, None, -1 if side else 1)
            found.append(_cell(own["params"][side], inputs[time], {"y": values[time], "c": last}, h0, c0))
        x = y
    supported_if(torch.equal(x, dispatch.outputs[0]), "its layers give other values on their own")
    return found


def _cell(params: Any, x: Array, outputs: Outputs, h0: Array, c0: Array) -> Check:
    (kind, biases, _, reduce_range, packed), _ = params.__getstate__()
    supported_if(kind == "quantized_dynamic", "its weights are not int8")
    order = np.arange(len(biases[0])).reshape(4, -1)[[0, 3, 1, 2]].ravel()  # input, output, forget, cell
    w, r = (
        Tensor(*(item[order] if np.ndim(item) else item for item in (matrix.values, matrix.scale, matrix.zero_point)))
        for matrix in (as_tensor(torch.ops.quantized.linear_unpack(weights)[0]) for weights in packed)
    )
    given = {"h0": h0, "c0": c0, "bias": as_tensor(biases[0] + biases[1]).values[order]}
    return checks.lstm("torch.quantized_lstm", x, w, r, outputs, reduce_range=bool(reduce_range[0]), **given)


def _activation(function: str, call: Call, dispatch: Dispatch) -> list[Check]:
    x, given, settings = as_tensor(dispatch[0]), dispatch.arguments, dict[str, Any]()
    if function in ("leaky_relu", "elu"):
        supported_if(given.get("scale", 1) == given.get("input_scale", 1) == 1, "it has factors of its own")
        settings = {"alpha": float(given["alpha" if function == "elu" else "negative_slope"])}
    elif function == "gelu":
        settings = {"approximate": given["approximate"]}
    elif function == "prelu":
        slope = as_tensor(dispatch[1])
        slope = slope.holding(slope.values.reshape(-1, *[1] * (x.values.ndim - 2)))
        settings = {**slope.named("slope"), "slope_dtype": slope.values.dtype.name}
    api = activation_api(call.variant, function, x.values.dtype.name)
    return [checks.unary("qactivation", api, x, dispatch.y, function=function, **settings)]


def _softmax(call: Call, dispatch: Dispatch) -> list[Check]:
    y = dispatch.y
    api = softmax_api(call.variant, output_of({**y.grid("y"), "dtype": y.values.dtype.name}))
    return [checks.unary("qsoftmax", api, as_tensor(dispatch[0]), y, axis=dispatch[1])]


def _layer_norm(call: Call, dispatch: Dispatch) -> list[Check]:
    settings = {"gamma": _bias(dispatch[2]), "beta": _bias(dispatch[3]), "axis": -len(dispatch[1]), "eps": dispatch[4]}
    return [checks.unary("qlayer_norm", LAYER_NORM_API, as_tensor(dispatch[0]), dispatch.y, **settings)]


def _resize(mode: str, rule: str, call: Call, dispatch: Dispatch) -> list[Check]:
    given, y = dispatch.arguments, dispatch.y
    factors = given.get("scale_factors") or [given.get("scales_h"), given.get("scales_w")]
    extent = {"factor": list(factors)} if all(factors) else {"size": list(y.values.shape[2:])}
    centred = "align_corners" if given.get("align_corners") else "half_pixel"
    rules = {"mode": mode, "coordinates": "asymmetric" if rule == "floor" else centred, "nearest_rule": rule}
    layout = _layout(dispatch[0])
    api = f"torch.nn.functional.interpolate, {mode}, channels-{'first' if layout == 'contiguous' else 'last'} kernel"
    return [checks.check("qresize", api, y, **as_tensor(dispatch[0]).named("x"), **extent, **rules, layout=layout)]


def _mean(call: Call, dispatch: Dispatch) -> list[Check]:
    x, keep_dims = as_tensor(dispatch[0]), bool(dispatch.arguments.get("keepdim"))
    axes = sorted(axis % x.values.ndim for axis in dispatch.arguments.get("dim") or range(x.values.ndim))
    kind = "last axes" if axes[0] == x.values.ndim - len(axes) else "general"
    api = f"torch.mean, {'QNNPACK' if (call.variant, x.values.ndim, axes) == ('qnnpack', 4, [2, 3]) else kind} kernel"
    return [checks.check("qmean", api, dispatch.y, **x.named("x"), axes=axes, keep_dims=keep_dims)]


def _binary(name: str, call: Call, dispatch: Dispatch) -> list[Check]:
    if not all(isinstance(dispatch[position], torch.Tensor) and dispatch[position].is_quantized for position in (0, 1)):
        return _scalar(name, call, dispatch)
    a, b = as_tensor(dispatch[0]), as_tensor(dispatch[1])
    api = elementwise.binary_api(call, name, a.values, b.values)
    loop = {"layout": _layout(dispatch[0], dispatch[1]), "threads": torch.get_num_threads(), "relu": dispatch.relu}
    return [checks.check(f"q{name}", api, dispatch.y, **a.named("a"), **b.named("b"), **loop)]


def _scalar(name: str, call: Call, dispatch: Dispatch) -> list[Check]:
    codes, scalar = (
        (dispatch[0], dispatch[1]) if getattr(dispatch[0], "is_quantized", False) else (dispatch[1], dispatch[0])
    )
    x, y = as_tensor(codes), dispatch.y
    arguments = {**x.named("x"), "scalar": float(scalar), "dtype": x.values.dtype.name, "relu": dispatch.relu}
    grid = {"y_scale": np.asarray(y.scale, np.float32), "y_zero_point": np.asarray(y.zero_point, np.int32)}
    return [Check(f"q{name}_scalar", f"torch.ops.quantized.{name}.Scalar", arguments, {"y": y.values, **grid})]


def _concatenation(call: Call, dispatch: Dispatch) -> list[Check]:
    parts, axis = dispatch[0], dispatch[1] % dispatch[0][0].ndim
    api, options = rescale.concatenation_api(parts, axis), {"relu": dispatch.relu, "layout": _layout(*parts)}
    return checks.concatenation(api, [as_tensor(part) for part in parts], dispatch.y, axis, **options)


def _pool(name: str, call: Call, dispatch: Dispatch) -> list[Check]:
    given = dispatch.arguments
    supported_if(not given.get("divisor_override"), "it has a divisor of its own")
    window = {"kernel": given["kernel_size"], "stride": given["stride"] or given["kernel_size"]}
    window |= {"padding": given["padding"], "ceil_mode": given["ceil_mode"], "layout": _layout(dispatch[0])}
    window |= {"dilation": given["dilation"]} if "dilation" in given else {"count_padding": given["count_include_pad"]}
    api = pooling.pooling_api(call, name, dispatch[0], given["ceil_mode"])
    return [checks.check(f"q{name}", api, dispatch.y, **as_tensor(dispatch[0]).named("x"), **window)]


def _adaptive_pool(call: Call, dispatch: Dispatch) -> list[Check]:
    x, y = as_tensor(dispatch[0]), dispatch.y
    kernel, rest = np.divmod(x.values.shape[-2:], y.values.shape[-2:])
    supported_if(not rest.any(), "its windows are of several sizes")
    window = {"kernel": kernel.tolist(), "stride": kernel.tolist(), "layout": _layout(dispatch[0])}
    # In either layout, ATen's adaptive kernels round as its channels-first pooling does.
    api = pooling.pooling_api(call, "avg_pool2d", dispatch[0], False).replace("channels-last", "channels-first")
    return [checks.check("qavg_pool2d", api, y, **x.named("x"), **window)]


def _clamp(call: Call, dispatch: Dispatch) -> list[Check]:
    """A limit becomes a code as torch's own quantizer makes it one."""
    name, x = plain(dispatch.kernel), dispatch[0]
    ends = {"relu": (0, None), "relu6": (0, 6)}.get(name) or (dispatch[1], dispatch[2])
    clamps = {
        key: torch.quantize_per_tensor(torch.tensor(float(end)), x.q_scale(), x.q_zero_point(), x.dtype)
        .int_repr()
        .item()
        for key, end in zip(("qmin", "qmax"), ends, strict=True)
        if end is not None
    }
    return [checks.requantization(dispatch.kernel, as_tensor(x), dispatch.y, **clamps)]


def _conversion(op: str, call: Call, dispatch: Dispatch) -> list[Check]:
    x, y = as_tensor(dispatch[0]), dispatch.y
    codes = y if op == "quantize" else x
    supported_if(np.ndim(codes.scale) == 0, "it has a scale a channel")
    api = "torch.quantize_per_tensor" if op == "quantize" else "torch.Tensor.dequantize, per tensor"
    return [checks.conversion(op, api, x.values, y.values, codes)]


CHECKS: dict[str, Callable[[Call, Dispatch], list[Check]]] = {
    **dict.fromkeys(["conv1d", "conv2d"], partial(_convolution, "qconv2d")),
    **dict.fromkeys(["conv_transpose1d", "conv_transpose2d"], partial(_convolution, "qconv_transpose2d")),
    **{name: partial(_binary, name) for name in ("add", "mul")},
    **{f"{name}_scalar": partial(_scalar, name) for name in ("add", "mul")},
    **{name: partial(_pool, name) for name in ("avg_pool2d", "max_pool2d")},
    **dict.fromkeys(["relu", "relu6", "hardtanh", "clamp"], _clamp),
    "linear": _linear,
    "linear_dynamic": _dynamic_linear,
    "quantized_lstm": _lstm,
    "cat": _concatenation,
    **{name: partial(_activation, name) for name in ("sigmoid", "tanh", "gelu", "elu", "prelu")},
    **{f"hard{name}": partial(_activation, f"hard_{name}") for name in ("swish", "sigmoid")},
    "leaky_relu": partial(_activation, "leaky_relu"),
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "upsample_bilinear2d": partial(_resize, "bilinear", "round_prefer_floor"),
    "upsample_nearest2d": partial(_resize, "nearest", "floor"),
    "upsample_nearest_exact2d": partial(_resize, "nearest", "round_prefer_ceil"),
    "mean": _mean,
    "adaptive_avg_pool2d": _adaptive_pool,
    "quantize_per_tensor": partial(_conversion, "quantize"),
    "dequantize": partial(_conversion, "dequantize"),
}
