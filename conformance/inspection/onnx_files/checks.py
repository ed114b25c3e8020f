"""A layer of the file as an op of the reference, which can name the arithmetic behind a difference."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from qconform.adapters.api import supported_if
from qconform.adapters.inspection import checks
from qconform.adapters.inspection.records import Check, Tensor
from qconform.inspection.onnx_files.layers import DQ, Layer, Q
from qconform.inspection.onnx_files.walk import Walk
from qconform.inspection.standard.ops import Op
from qconform.inspection.standard.quantizers import block_weights
from qconform.inspection.standard.rows import softmax_axes
from qconform.inspection.standard.windows import Window
from qconform.reference.core.arrays import Array, f32

_ACCURACIES = (None, "float32", "float16", "bfloat16", "int8")
_FUNCTIONS = {
    **{name: name.lower() for name in ("Sigmoid", "Tanh", "Gelu", "Elu", "Exp")},
    "HardSwish": "hard_swish",
    "HardSigmoid": "hard_sigmoid",
    "LeakyRelu": "leaky_relu",
}
_STORAGE = {"int4": np.int8, "uint4": np.uint8}


@dataclass
class _Given:
    walk: Walk
    layer: Layer
    #: The tensor at which the layer is judged.
    tensor: str
    api: str

    @property
    def op(self) -> Op:
        return self.layer.core

    def value(self, name: str) -> Any:
        """None for an optional input that is left out."""
        if not name:
            return None
        found = self.walk.range(name)
        supported_if(found.is_exact or name in self.walk.graph.constants, "the runtime hides its input")
        return found.centre.astype(_STORAGE.get(found.dtype.name, found.dtype), copy=False)

    def on_grid(self, name: str, quantizer: Op) -> Tensor:
        scale, zero_point = self.value(quantizer.inputs[1]), self.value(quantizer.input(2))
        supported_if(scale.dtype == np.float32 and not quantizer.get("block_size"), "it has other scales")
        return Tensor(self.value(name), scale, 0 if zero_point is None else zero_point)

    def operand(self, index: int, axis: int | None = None) -> Tensor:
        """`axis` is where it may have a scale a channel."""
        name = self.op.inputs[index]
        source = self.walk.graph.producer(name, DQ)
        if source is None:
            supported_if(name in self.walk.layers.grids, "an operand is not quantized")
            return self.on_grid(name, self.walk.layers.grids[name])
        x = self.on_grid(source.inputs[0], source)
        is_along = axis is not None and (source.get("axis", 1) - axis) % x.values.ndim == 0
        supported_if(np.size(x.scale) == 1 or is_along, "its scales run along another axis")
        return x

    @property
    def y(self) -> Tensor:
        supported_if(self.tensor == self.layer.output in self.walk.layers.grids, "it yields no codes")
        return self.on_grid(self.tensor, self.walk.layers.grids[self.tensor])

    @property
    def x(self) -> Tensor:
        return self.operand(0).to(self.y.values.dtype.name)

    def window(self, sizes: Any, kernel: Any) -> dict[str, Any]:
        """With a height of 1 for a window of one dimension."""
        window = Window.of(self.op, sizes, kernel)
        stride, dilation = ([1, *values.tolist()][-2:] for values in (window.stride, window.dilation))
        padding = [side for sides in (window.before, window.after) for side in [0, *sides.tolist()][-2:]]
        return {"stride": stride, "dilation": dilation, "padding": padding}

    def clamps(self) -> dict[str, int]:
        """The limits of a Relu or a Clip, as codes."""
        y, clamps = self.y, {}
        grid, limits = y if self.layer.ends_in_codes else Tensor(y.values), np.iinfo(y.values.dtype)
        for op in (op for op in self.layer.ops if op.type in ("Relu", "Clip")):
            ends = [op.get(name, self.value(op.input(at))) for at, name in ((1, "min"), (2, "max"))]
            for name, end in zip(("qmin", "qmax"), [0, None] if op.type == "Relu" else ends, strict=True):
                if end is not None:
                    code = np.rint(f32(end) / grid.scale) + grid.zero_point
                    clamps[name] = int(np.clip(code, limits.min, limits.max).item())
        return clamps

    def biased(self, outputs: int) -> dict[str, Any]:
        """The bias and the clamps."""
        source = self.walk.graph.producer(self.op.input(2), DQ)
        bias = self.value(source.inputs[0] if source else self.op.input(2))
        if bias is None:
            return self.clamps()
        if source and (bias.dtype != np.int32 or np.any(self.value(source.input(2)))):
            bias = self.value(self.op.inputs[2])
        supported_if(bias.shape[:-1] in ((), (1,)), "its bias differs from row to row")
        values = np.broadcast_to(bias.ravel(), outputs)
        return {"bias" if values.dtype == np.int32 else "float_bias": values, **self.clamps()}

    def added(self, outputs: int) -> Array | None:
        """The float bias, if the layer is judged behind its addition."""
        last = self.layer.ops[-1]
        if last is self.op or last.type != "Add" or self.tensor != self.layer.output:
            return None
        bias = self.value(next(name for name in last.inputs if name in self.walk.graph.constants))
        supported_if(bias.size in (1, outputs) and bias.shape[-1:] in ((), (bias.size,)), "its bias is no row")
        return np.broadcast_to(bias.ravel(), outputs)


def _convolution(name: str, given: _Given) -> list[Check]:
    x, w, y = given.x, given.operand(1, int(name != "qconv2d")), given.y.as_image()
    window = given.window(x.values.shape[2:], w.values.shape[2:]) | {"groups": given.op.get("group", 1)}
    if name != "qconv2d":
        window["output_padding"] = [0, 0, *given.op.get("output_padding", [])][-2:]
    return [
        checks.weighted(name, given.api, x.as_image(), w.as_image(), y, **window, **given.biased(y.values.shape[1]))
    ]


def _gemm(given: _Given) -> list[Check]:
    op = given.op
    x, w = given.x, given.operand(1, 1 - op.get("transB", 0))
    x, w = x.transposed(1, 0) if op.get("transA") else x, w if op.get("transB") else w.transposed(1, 0)
    factors = {name: op.get(name) for name in ("alpha", "beta") if op.get(name, 1) != 1}
    name = "qgemm" if factors else "qlinear"
    return [checks.weighted(name, given.api, x, w, given.y, **factors, **given.biased(len(w.values)))]


def _matmul(given: _Given) -> list[Check]:
    return [checks.matmul(given.api, given.x, given.operand(1, -1), given.y, **given.clamps())]


def _binary(name: str, given: _Given) -> list[Check]:
    a, b = given.x, given.operand(1).to(given.y.values.dtype.name)
    return [checks.check(name, given.api, given.y, **a.named("a"), **b.named("b"), **given.clamps())]


def _pool(name: str, given: _Given) -> list[Check]:
    op, x = given.op, given.x
    kernel = op.get("kernel_shape", list(x.values.shape[2:]))
    window = given.window(x.values.shape[2:], kernel) | {"kernel": [1, *kernel][-2:], **given.clamps()}
    if name == "qmax_pool2d":
        supported_if(x.grid("") == given.y.grid(""), "it moves the codes to another grid")
    else:
        supported_if(window.pop("dilation") == [1, 1], "its window is dilated")
        window["count_padding"] = bool(op.get("count_include_pad"))
    y, ceil_mode = given.y.as_image(), bool(op.get("ceil_mode"))
    return [checks.check(name, given.api, y, **x.as_image().named("x"), **window, ceil_mode=ceil_mode)]


def _concat(given: _Given) -> list[Check]:
    supported_if(not given.clamps(), "a clamp follows it")
    parts = [given.operand(index).to(given.y.values.dtype.name) for index in range(len(given.op.inputs))]
    return checks.concatenation(given.api, parts, given.y, given.op.get("axis"))


def _clamp(given: _Given) -> list[Check]:
    return [checks.requantization(given.api, given.operand(0), given.y, **given.clamps())]


def _activation(given: _Given) -> list[Check]:
    op = given.op
    settings = {name: op.get(name) for name in ("alpha", "beta", "approximate") if op.get(name) is not None}
    settings = ({"alpha": 0.2} if op.type == "HardSigmoid" else {}) | settings | given.clamps()
    return [checks.unary("qactivation", given.api, given.operand(0), given.y, function=_FUNCTIONS[op.type], **settings)]


def _softmax(given: _Given) -> list[Check]:
    x, y = given.operand(0), given.y
    first, *others = softmax_axes(given.op, x.values.ndim)
    if others:
        x, y = (each.holding(each.values.reshape(*x.values.shape[:first], -1)) for each in (x, y))
    return [checks.unary("qsoftmax", given.api, x, y, axis=first, log=given.op.type != "Softmax", **given.clamps())]


def _resize(given: _Given) -> list[Check]:
    op, x, y = given.op, given.x, given.y
    is_plain = op.opset >= 11 and not any(op.get(name) for name in ("antialias", "axes")) and not given.clamps()
    supported_if(is_plain and x.values.ndim == 4 and x.values.shape[:2] == y.values.shape[:2], "it is no plain image")
    factors, mode = given.value(op.input(2)), op.get("mode", "nearest").replace("linear", "bilinear")
    extent = (
        {"size": list(y.values.shape[2:])} if factors is None or not factors.size else {"factor": factors[2:].tolist()}
    )
    rules = {"coordinates": op.get("coordinate_transformation_mode", "half_pixel")}
    rules["nearest_rule"] = op.get("nearest_mode", "round_prefer_floor")
    return [checks.check("qresize", given.api, y, **x.named("x"), mode=mode, **extent, **rules)]


def _conversion(name: str, given: _Given) -> list[Check]:
    op = given.op
    supported_if(given.tensor == op.outputs[0] and not op.get("precision"), "it divides in another type")
    codes = op.outputs[0] if op.type == Q else op.inputs[0]
    supported_if(given.walk.range(codes).dtype.name in ("int8", "uint8", "int16", "uint16"), "its codes are others")
    x, y = given.value(op.inputs[0]), given.value(op.outputs[0])
    scale, zero_point = given.value(op.inputs[1]), given.value(op.input(2))
    real = x if op.type == Q else y
    supported_if(
        real.dtype == scale.dtype and real.dtype.kind == "f" and not op.get("block_size"), "it has other scales"
    )
    grid = Tensor(given.value(codes), f32(scale), 0 if zero_point is None else zero_point)
    x, y = (f32(values) if values is real else values for values in (x, y))
    check = checks.conversion(name, given.api, x, y, grid, op.get("axis", 1))
    check.arguments["float_dtype"] = real.dtype.name
    return [check]


def _sums(given: _Given) -> list[Check]:
    op, y = given.op, given.value(given.tensor)
    x, w, x_zero, w_zero = (given.value(op.input(index)) for index in range(4))
    zeros = [0 if zero is None else np.squeeze(zero).tolist() for zero in (x_zero, w_zero)]
    if op.type == "MatMulInteger":
        arguments = {"a": x, "b": w, "a_zero_point": zeros[0], "b_zero_point": zeros[1], "b_dtype": w.dtype.name}
        return [Check("integer_matmul", given.api, arguments | {"dtype": x.dtype.name}, {"y": y})]
    window = given.window(x.shape[2:], w.shape[2:]) | {"groups": op.get("group", 1)}
    x, w, y = (Tensor(values).as_image().values for values in (x, w, y))
    arguments = {"x": x, "w": w, "x_zero_point": zeros[0], "w_zero_point": zeros[1], "w_dtype": w.dtype.name}
    return [Check("integer_conv2d", given.api, arguments | window | {"dtype": x.dtype.name}, {"y": y})]


def _integer_product(given: _Given) -> list[Check]:
    op, graph = given.op, given.walk.graph
    if op.outputs[0] in given.walk.seen:
        return _sums(_Given(given.walk, given.layer, op.outputs[0], given.api)) if _sums_decide(given) else []
    quantizer, factors = graph.producer(op.inputs[0], "DynamicQuantizeLinear"), given.layer.ops
    scales = [each for each in factors if each.type == "Mul"]
    supported_if(op.type == "MatMulInteger" and quantizer and len(scales) == 2, "it is no dynamic linear layer")
    assert quantizer is not None
    is_wired = quantizer.outputs[1] in scales[0].inputs and op.input(2) == quantizer.outputs[2]
    supported_if(is_wired and given.tensor in (scales[1].outputs[0], given.layer.output), "it is wired otherwise")
    w, zero_point = given.value(op.inputs[1]), given.value(op.input(3))
    supported_if(w.ndim == 2, "it multiplies by a batch of matrices")
    scale = given.value(next(name for name in scales[0].inputs if name != quantizer.outputs[1]))
    weights, x = Tensor(w.T, scale, 0 if zero_point is None else zero_point), given.value(quantizer.inputs[0])
    return [checks.dynamic(given.api, x, weights, given.value(given.tensor), bias=given.added(w.shape[1]))]


def _sums_decide(given: _Given) -> bool:
    """Right sums do not clear a layer whose quantizer or rescaling is wrong."""
    return given.tensor == given.op.outputs[0] or given.walk.findings[given.layer].held.verdict != "deviates"


def _weight_only(given: _Given) -> list[Check]:
    op = given.op
    supported_if(given.tensor in (op.outputs[0], given.layer.output), "the runtime hides its output")
    x, packed, scale, zero_point, groups, bias = (given.value(op.input(index)) for index in range(6))
    w, scale, zero_point, _ = block_weights(op, packed, scale, zero_point, groups)
    if (added := given.added(len(w))) is not None:
        bias = added if bias is None else bias + added
    arguments = {"x": x, "w": w, "scale": scale, "zero_point": zero_point, "block_index": groups, "bias": bias}
    layout = {"w_dtype": f"uint{op.get('bits', 4)}", "block_size": op.get("block_size"), "float_dtype": x.dtype.name}
    accuracy, y = _ACCURACIES[op.get("accuracy_level", 0)], f32(given.value(given.tensor))
    return [Check("weight_only_matmul", given.api, arguments | layout | {"accuracy": accuracy}, {"y": y})]


def _lstm(given: _Given) -> list[Check]:
    op = given.op
    x, w, r, bias, lengths, h0, c0, peepholes, *grids = (given.value(op.input(index)) for index in range(12))
    plain = not any(op.get(name) for name in ("clip", "input_forget", "activation_alpha"))
    usual = op.get("activations") in (None, ["Sigmoid", "Tanh", "Tanh"] * len(w))
    supported_if(plain and usual and peepholes is None, "it has peepholes, a clip or activations of its own")
    supported_if(lengths is None or np.all(lengths == len(x)), "its sequences are of several lengths")
    y, _, c = map(given.value, [*op.outputs, "", ""][:3])
    supported_if(y is not None, "it does not write out its hidden states")
    found = []
    for side in range(len(w)):
        time = slice(None, None, -1 if side or op.get("direction") == "reverse" else 1)
        state = {name: None if values is None else values[side] for name, values in (("h0", h0), ("c0", c0))}
        both = None if bias is None else bias[side].reshape(2, -1).sum(axis=0)
        own = [grid[side] if grid.ndim and len(grid) == len(w) else grid for grid in grids]
        outputs = {"y": y[time, side]} | ({} if c is None else {"c": c[side]})
        first, second = Tensor(w[side].T, *own[:2]), Tensor(r[side].T, *own[2:])
        found.append(checks.lstm(given.api, x[time], first, second, outputs, bias=both, **state))
    return found


_CHECKS: dict[str, Callable[[_Given], list[Check]]] = {
    "Conv": partial(_convolution, "qconv2d"),
    "ConvTranspose": partial(_convolution, "qconv_transpose2d"),
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Add": partial(_binary, "qadd"),
    "Sub": partial(_binary, "qsub"),
    "Mul": partial(_binary, "qmul"),
    **dict.fromkeys(["AveragePool", "GlobalAveragePool"], partial(_pool, "qavg_pool2d")),
    "MaxPool": partial(_pool, "qmax_pool2d"),
    "Concat": _concat,
    **dict.fromkeys(["Relu", "Clip"], _clamp),
    **dict.fromkeys(_FUNCTIONS, _activation),
    **dict.fromkeys(["Softmax", "LogSoftmax"], _softmax),
    "Resize": _resize,
    Q: partial(_conversion, "quantize"),
    DQ: partial(_conversion, "dequantize"),
    **dict.fromkeys(["MatMulInteger", "ConvInteger"], _integer_product),
    "MatMulNBits": _weight_only,
    "DynamicQuantizeLSTM": _lstm,
}


def checks_of(walk: Walk, layer: Layer, tensor: str, api: str) -> list[Check]:
    """Raises `Unsupported` or `NoRule` for a layer that the reference has no op for in this form."""
    with np.errstate(all="ignore"):
        return _CHECKS[layer.core.type](_Given(walk, layer, tensor, api)) if layer.core.type in _CHECKS else []
