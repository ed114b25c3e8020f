"""The ops that have their grids as inputs, as the plain ops that define them: dequantize, compute, quantize."""

from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from qconform.inspection.standard.ops import OPSET, Op

_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool", "ReduceMean")
#: By op: the float op, where the codes of each operand are among its inputs, and where the output's scale is.
_FORMS: dict[str, tuple[str, Sequence[int], int]] = {
    "QLinearConv": ("Conv", (0, 3), 6),
    "QLinearMatMul": ("MatMul", (0, 3), 6),
    "QGemm": ("Gemm", (0, 3), 7),
    "QLinearAdd": ("Add", (0, 3), 6),
    "QLinearMul": ("Mul", (0, 3), 6),
    "QLinearWhere": ("Where", (1, 4), 7),
    "QLinearConcat": ("Concat", (), 0),
    **{f"QLinear{name}": (name, (0,), 3) for name in _UNARY},
}
_BIASES = {"QLinearConv": 8, "QGemm": 6}


def output_grid(type: str, inputs: Sequence[str]) -> tuple[str, str] | None:
    """The names of the scale and the zero point of the codes that such an op writes."""
    place = 1 if type == "QuantizeLinear" else _FORMS[type][2] if type in _FORMS else len(inputs)
    scale, zero_point = [*inputs[place:], "", ""][:2]
    return (scale, zero_point) if scale else None


class _Parts:
    def __init__(self, whole: Op) -> None:
        self.whole, self.ops = whole, list[Op]()

    def add(self, type: str, *inputs: str, outputs: int = 1, precise: bool = False, **attributes: Any) -> Op:
        names = [f"{self.whole.outputs[0]} part {len(self.ops)}.{index}" for index in range(outputs)]
        given = list(inputs)
        while not given[-1]:
            given.pop()
        self.ops.append(Op(self.whole.name, type, given, names, attributes, "", OPSET, precise, self.whole.source))
        return self.ops[-1]

    def value(self, type: str, *inputs: str, **attributes: Any) -> str:
        return self.add(type, *inputs, **attributes).outputs[0]

    def done(self) -> list[Op]:
        self.ops[-1].outputs = self.whole.outputs
        return self.ops


def lowered(op: Op) -> list[Op]:
    """The last part writes the op's output. Any other op is its own only part."""
    if op.type in ("DynamicQuantizeMatMul", "MatMulIntegerToFloat"):
        return _to_float(op)
    if op.type not in _FORMS or op.get("channels_last"):
        return [op]
    parts, (plain, places, _) = _Parts(op), _FORMS[op.type]
    precise, attributes = plain in ("Conv", "MatMul", "Gemm"), dict(op.attributes)
    axes = {"Conv": (1, 0), "MatMul": (-2, -1), "Gemm": (0, 1 - op.get("transB", 0))}.get(plain, (1, 1))
    operands = [
        parts.value("DequantizeLinear", *map(op.input, range(at, at + 3)), precise=precise, axis=axes[at > 0])
        for at in places or range(2, len(op.inputs), 3)
    ]
    if bias := op.input(_BIASES.get(op.type, len(op.inputs))):
        scale = parts.value("Mul", op.inputs[1], op.inputs[4], precise=True)
        operands.append(parts.value("DequantizeLinear", bias, scale, precise=True, axis=-1))
    attributes.pop("channels_last", None)
    if plain == "Gemm":
        attributes["beta"] = op.get("alpha", 1.0)  # its bias counts steps of the scaled product
    opset = attributes.pop("opset", 13 if plain == "ReduceMean" else OPSET)
    core = parts.add(plain, *op.inputs[: plain == "Where"], *operands, precise=precise, **attributes)
    core.opset = opset
    if grid := output_grid(op.type, op.inputs):
        parts.add("QuantizeLinear", core.outputs[0], *grid, axis=-2)
    else:
        parts.add("Cast", core.outputs[0], to=TensorProto.FLOAT)
    return parts.done()


def _to_float(op: Op) -> list[Op]:
    parts = _Parts(op)
    if op.type == "DynamicQuantizeMatMul":
        a, a_scale, a_zero = parts.add("DynamicQuantizeLinear", op.inputs[0], outputs=3).outputs
        b, b_scale, b_zero, bias = map(op.input, range(1, 5))
    else:
        a, b, a_scale, b_scale, a_zero, b_zero, bias = map(op.input, range(7))
    sums = parts.value("Cast", parts.value("MatMulInteger", a, b, a_zero, b_zero), to=TensorProto.FLOAT)
    y = parts.value("Mul", sums, parts.value("Mul", a_scale, b_scale))
    if bias:
        parts.add("Add", y, bias)
    return parts.done()
