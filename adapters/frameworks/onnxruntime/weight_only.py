from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.weight_only import Product, bit_stream
from qconform.adapters.drivers.releases import since
from qconform.adapters.frameworks.onnxruntime.session import run
from qconform.adapters.graphs.builder import MICROSOFT, Graph

#: The `accuracy` of each `accuracy_level`.
ACCURACIES = (None, "float32", "float16", "bfloat16", "int8")


def api_name(bits: int, accuracy: str | None) -> str:
    level = ACCURACIES.index(accuracy)
    return f"MatMulNBits, {bits}-bit" + f", accuracy level {level}" * (level > 0)


def weight_only_matmul(call: Call, **arguments: Any) -> Outputs:
    product, graph = Product(**arguments), Graph()
    _require_kernel(product)
    real, bits, size = product.float_dtype, product.bits, product.block_size

    def operand(name: str, values: Array | None, dtype: Any = None) -> str | None:
        if values is None:
            return None
        return (graph.fed if name in (product.fed or ()) else graph.constant)(np.asarray(values, dtype))

    codes = np.pad(product.unsigned_codes, [(0, 0), (0, -product.k % size)]).reshape(product.out, -1, size)
    inputs = (
        graph.fed(product.x.astype(real)),
        operand("w", bit_stream(codes, bits)),
        operand("scale", product.scale, real),
        operand("zero_point", _zero_points(product)),
        operand("block_index", product.block_index),
        operand("bias", product.bias, real),
    )
    layout = {"K": product.k, "N": product.out, "bits": bits, "block_size": size}
    level = ACCURACIES.index(product.accuracy)
    y = graph.node("MatMulNBits", *inputs, domain=MICROSOFT, accuracy_level=level, **layout)
    call.using(api_name(bits, product.accuracy))
    return {"y": run(call, graph, y).astype("float32")}


def _zero_points(product: Product) -> Array | None:
    if product.zero_point is None:
        return None
    if product.has_whole_zero_points:
        return bit_stream(product.zero_points, product.bits)
    return product.zero_points.astype(product.float_dtype)


def _require_kernel(product: Product) -> None:
    implemented_if(product.w_dtype != "nf4", "multiply with MatMulBnb4")
    supported_if(product.is_integer and product.bits in (2, 4, 8), "MatMulNBits has integer codes of 2, 4 or 8 bits")
    supported_if(product.offset is None, "MatMulNBits has zero points, and no offsets")
    supported_if(product.block_size in (16, 32, 64, 128, 256), "MatMulNBits has blocks of 16, 32, 64, 128 or 256")
    supported_if(product.float_dtype != "bfloat16", "MatMulNBits has kernels for float32 and float16 on the CPU")
    since("onnxruntime", "1.20" if product.bits == 4 else "1.23", f"MatMulNBits with {product.bits} bits")
