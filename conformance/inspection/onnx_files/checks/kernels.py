"""The layers from codes to codes, and the quantizers and dequantizers around them."""

from collections.abc import Callable
from functools import partial

from qconform.adapters.api import supported_if
from qconform.adapters.inspection import checks
from qconform.adapters.inspection.records import Check, Tensor
from qconform.inspection.onnx_files.checks.operands import Operands
from qconform.inspection.onnx_files.layers import DQ, Q
from qconform.inspection.standard.reductions import softmax_axes
from qconform.reference.core.arrays import f32

_FUNCTIONS = {
    **{name: name.lower() for name in ("Sigmoid", "Tanh", "Gelu", "Elu", "Exp")},
    "HardSwish": "hard_swish",
    "HardSigmoid": "hard_sigmoid",
    "LeakyRelu": "leaky_relu",
}


def _convolution(name: str, given: Operands) -> list[Check]:
    x, w, y = given.x, given.operand(1, int(name != "qconv2d")), given.y.as_image()
    window = given.window(x.values.shape[2:], w.values.shape[2:]) | {"groups": given.op.get("group", 1)}
    if name != "qconv2d":
        window["output_padding"] = [0, 0, *given.op.get("output_padding", [])][-2:]
    return [
        checks.weighted(name, given.api, x.as_image(), w.as_image(), y, **window, **given.biased(y.values.shape[1]))
    ]


def _gemm(given: Operands) -> list[Check]:
    op = given.op
    x, w = given.x, given.operand(1, 1 - op.get("transB", 0))
    x, w = x.transposed(1, 0) if op.get("transA") else x, w if op.get("transB") else w.transposed(1, 0)
    factors = {name: op.get(name) for name in ("alpha", "beta") if op.get(name, 1) != 1}
    name = "qgemm" if factors else "qlinear"
    return [checks.weighted(name, given.api, x, w, given.y, **factors, **given.biased(len(w.values)))]


def _matmul(given: Operands) -> list[Check]:
    return [checks.matmul(given.api, given.x, given.operand(1, -1), given.y, **given.clamps())]


def _binary(name: str, given: Operands) -> list[Check]:
    a, b = given.x, given.operand(1).to(given.y.values.dtype.name)
    return [checks.check(name, given.api, given.y, **a.named("a"), **b.named("b"), **given.clamps())]


def _pool(name: str, given: Operands) -> list[Check]:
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


def _concat(given: Operands) -> list[Check]:
    supported_if(not given.clamps(), "a clamp follows it")
    parts = [given.operand(index).to(given.y.values.dtype.name) for index in range(len(given.op.inputs))]
    return checks.concatenation(given.api, parts, given.y, given.op.get("axis"))


def _clamp(given: Operands) -> list[Check]:
    return [checks.requantization(given.api, given.operand(0), given.y, **given.clamps())]


def _activation(given: Operands) -> list[Check]:
    op = given.op
    settings = {name: op.get(name) for name in ("alpha", "beta", "approximate") if op.get(name) is not None}
    settings = ({"alpha": 0.2} if op.type == "HardSigmoid" else {}) | settings | given.clamps()
    return [checks.unary("qactivation", given.api, given.operand(0), given.y, function=_FUNCTIONS[op.type], **settings)]


def _softmax(given: Operands) -> list[Check]:
    x, y = given.operand(0), given.y
    first, *others = softmax_axes(given.op, x.values.ndim)
    if others:
        x, y = (each.holding(each.values.reshape(*x.values.shape[:first], -1)) for each in (x, y))
    return [checks.unary("qsoftmax", given.api, x, y, axis=first, log=given.op.type != "Softmax", **given.clamps())]


def _resize(given: Operands) -> list[Check]:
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


def _conversion(name: str, given: Operands) -> list[Check]:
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


KERNELS: dict[str, Callable[[Operands], list[Check]]] = {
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
}
