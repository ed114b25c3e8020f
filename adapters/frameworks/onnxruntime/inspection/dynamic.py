"""The layers that `quantize_dynamic` writes, fused or not: they take floats, and quantize them on the fly."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from qconform.adapters.api import Array, supported_if
from qconform.adapters.frameworks.onnxruntime.inspection.graph import Wiring, attributes
from qconform.adapters.inspection import checks
from qconform.adapters.inspection.records import Check, Node, Tensor

KERNELS = ("DynamicQuantizeMatMul", "MatMulIntegerToFloat", "MatMulInteger", "DynamicQuantizeLSTM")


def _rescaling(wiring: Wiring, product: onnx.NodeProto) -> list[onnx.NodeProto]:
    """What turns the sums of a MatMulInteger into real values: a cast, the product of the scales, and their product."""
    quantizer, cast = wiring.producer(product.input[0], "DynamicQuantizeLinear"), wiring.successor(product, "Cast")
    last = cast and wiring.successor(cast, "Mul")
    scales = last and next(filter(None, (wiring.producer(name, "Mul") for name in last.input)), None)
    fits = quantizer and scales and quantizer.output[1] in scales.input and product.input[2:3] == quantizer.output[2:]
    return [cast, scales, last] if fits else []


def _weight_scale(wiring: Wiring, quantizer: onnx.NodeProto, scales: Sequence[str]) -> Array | None:
    """A product's two scales may come in either order."""
    return wiring.value(scales[0] if scales[1] == quantizer.output[1] else scales[1])


def parts(wiring: Wiring) -> set[str]:
    """The outputs of the nodes that are checked as part of a product."""
    products = [node for node in wiring.nodes if node.op_type == "MatMulInteger" and _rescaling(wiring, node)]
    found = {part.output[0] for product in products for part in _rescaling(wiring, product)}
    for node in wiring.nodes:
        readers = wiring.readers(node.output[0]) if node.op_type == "DynamicQuantizeLinear" else []
        if readers and all(reader.op_type == "MatMulIntegerToFloat" or reader in products for reader in readers):
            found.add(node.output[0])
    return found


def replayed(wiring: Wiring, proto: onnx.NodeProto, node: Node) -> list[Check]:
    if proto.op_type == "DynamicQuantizeLSTM":
        return [_lstm(wiring, proto)]
    api, last, quantizer = "DynamicQuantizeMatMul", proto, wiring.producer(proto.input[0], "DynamicQuantizeLinear")
    if proto.op_type == "DynamicQuantizeMatMul":
        quantizer, (scale, zero_point, bias) = proto, (wiring.input(proto, index) for index in (2, 3, 4))
    elif proto.op_type == "MatMulIntegerToFloat":
        scale = quantizer and _weight_scale(wiring, quantizer, proto.input[2:4])
        zero_point, bias = wiring.input(proto, 5), wiring.input(proto, 6)
    elif rescaling := _rescaling(wiring, proto):
        api, last = "DynamicQuantizeLinear and MatMulInteger", rescaling[-1]
        scale, zero_point, bias = _weight_scale(wiring, quantizer, rescaling[1].input), wiring.input(proto, 3), None
    else:
        return []
    supported_if(quantizer is not None, "it takes codes and yields floats")
    w, y = wiring.input(proto, 1), wiring.values[last.output[0]]
    supported_if(w.ndim == 2, "it multiplies by a batch of matrices")
    node.output, weights = Tensor(y), Tensor(w.T, scale, 0 if zero_point is None else zero_point)
    return [checks.dynamic(api, wiring.input(quantizer, 0), weights, y, bias=bias)]


def _lstm(wiring: Wiring, proto: onnx.NodeProto) -> Check:
    x, w, r, bias, lengths, h0, c0, peepholes, *grids = (wiring.input(proto, index) for index in range(12))
    settings = attributes(proto)
    supported_if(settings.get("direction", b"forward") == b"forward", "it does not run forward only")
    plain = not any(settings.get(name) for name in ("clip", "input_forget", "activation_alpha"))
    usual = settings.get("activations", [b"Sigmoid", b"Tanh", b"Tanh"]) == [b"Sigmoid", b"Tanh", b"Tanh"]
    supported_if(plain and usual and peepholes is None, "it has peepholes, a clip or activations of its own")
    supported_if(lengths is None or np.all(lengths == len(x)), "its sequences are of several lengths")
    y, _, c = (wiring.values.get(name) for name in [*proto.output, "", ""][:3])
    supported_if(y is not None, "it does not write out its hidden states")
    state = {name: None if given is None else given[0] for name, given in (("h0", h0), ("c0", c0))}
    both = None if bias is None else bias.reshape(2, -1).sum(axis=0)
    w, r = Tensor(w[0].T, *grids[:2]), Tensor(r[0].T, *grids[2:])
    outputs = {"y": np.asarray(y)[:, 0]} | ({} if c is None else {"c": c[0]})
    return checks.lstm("DynamicQuantizeLSTM", x, w, r, outputs, bias=both, **state)
