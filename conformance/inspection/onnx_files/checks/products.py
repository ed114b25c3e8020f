"""The layers that multiply by codes and yield sums or real values: dynamic and weight-only ones."""

from collections.abc import Callable

import numpy as np

from qconform.adapters.api import supported_if
from qconform.adapters.inspection import checks
from qconform.adapters.inspection.records import Check, Tensor
from qconform.inspection.onnx_files.checks.operands import Operands
from qconform.inspection.standard.quantizers import block_weights
from qconform.reference.core.arrays import f32

_ACCURACIES = (None, "float32", "float16", "bfloat16", "int8")


def _sums(given: Operands) -> list[Check]:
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


def _integer_product(given: Operands) -> list[Check]:
    op, graph = given.op, given.walk.graph
    if op.outputs[0] in given.walk.seen:
        return _sums(Operands(given.walk, given.layer, op.outputs[0], given.api)) if _sums_decide(given) else []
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


def _sums_decide(given: Operands) -> bool:
    """Right sums do not clear a layer whose quantizer or rescaling is wrong."""
    return given.tensor == given.op.outputs[0] or given.walk.evidence[given.layer].held.verdict != "deviates"


def _weight_only(given: Operands) -> list[Check]:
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


def _lstm(given: Operands) -> list[Check]:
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


PRODUCTS: dict[str, Callable[[Operands], list[Check]]] = {
    **dict.fromkeys(["MatMulInteger", "ConvInteger"], _integer_product),
    "MatMulNBits": _weight_only,
    "DynamicQuantizeLSTM": _lstm,
}
