"""`ggml_mul_mat` in a graph of its own, on weights as a GGUF file holds them."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.weight_only import Product, bit_stream, exponent_bytes, held
from qconform.adapters.frameworks.ggml import library

#: The numbers of `enum ggml_type`.
_TYPES = {"F32": 0, "Q4_0": 2, "Q4_1": 3, "Q5_0": 6, "Q5_1": 7, "Q8_0": 8, "MXFP4": 39}
_ROOM_FOR_THE_GRAPH = 1 << 20


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def weight_only_matmul(call: Call, **arguments: Any) -> Outputs:
    product = Product(**arguments)
    product.require_one_kernel()
    implemented_if((product.w_dtype, product.block_size) != ("float4_e2m1fn", 16), "multiply with NVFP4")
    product.require_plain_blocks((32,))
    supported_if(product.float_dtype == "float32", "ggml_mul_mat takes float32 activations")
    supported_if(product.bias is None, "ggml_mul_mat takes no bias")
    name, fields = _fields(product)
    call.using(f"ggml_mul_mat, {name}")
    blocks = np.concatenate([field.view(np.uint8) for field in fields], axis=-1)
    y = _multiplied(_TYPES[name], blocks, product.rows)
    call.ran_on("cpu")
    return {"y": product.shaped(y)}


def _fields(product: Product) -> tuple[str, list[Array]]:
    """The name of the type, and the fields of its blocks, each [out, blocks, length]."""
    is_mxfp4 = product.w_dtype == "float4_e2m1fn" and product.is_symmetric
    known = is_mxfp4 or (product.is_integer and product.bits in (4, 5, 8))
    supported_if(known, "its blocks of 32 hold E2M1 codes, or integers of 4, 5 or 8 bits")
    codes = product.unsigned_codes.reshape(product.out, -1, 32)
    nibbles = codes[..., :16] & np.uint8(15) | codes[..., 16:] << np.uint8(4)
    if is_mxfp4:
        return "MXFP4", [exponent_bytes(product.scale)[..., None], nibbles]
    scale = held("scales", product.scale, "float16").astype("<f2")[..., None]
    if product.bits == 8:
        supported_if(product.is_symmetric, "its 8-bit blocks are symmetric")
        return "Q8_0", [scale, product.signed_codes.reshape(codes.shape)]
    payload = [nibbles] if product.bits == 4 else [bit_stream(codes >> 4, 1), nibbles]
    if product.is_symmetric:
        return f"Q{product.bits}_0", [scale, *payload]
    return f"Q{product.bits}_1", [scale, product.value_of(0, "float16").astype("<f2")[..., None], *payload]


def _multiplied(kind: int, blocks: Array, rows: Array) -> Array:
    y = np.empty((len(rows), len(blocks)), np.float32)
    with _context(_ROOM_FOR_THE_GRAPH + blocks.nbytes + 2 * rows.nbytes + y.nbytes) as context:

        def tensor(kind: int, values: Array) -> c_void_p:
            made = _pointer("ggml_new_tensor_2d", context, c_int(kind), c_int64(rows.shape[1]), c_int64(len(values)))
            ctypes.memmove(_pointer("ggml_get_data", made), values.tobytes(), values.nbytes)
            return made

        result = _pointer("ggml_mul_mat", context, tensor(kind, blocks), tensor(_TYPES["F32"], rows))
        graph = _pointer("ggml_new_graph", context)
        library("base").ggml_build_forward_expand(graph, result)
        if status := library("cpu").ggml_graph_compute_with_ctx(context, graph, c_int(1)):
            raise RuntimeError(f"ggml_graph_compute_with_ctx gave the status {status}")
        ctypes.memmove(y.ctypes.data, _pointer("ggml_get_data", result), y.nbytes)
    return y


@contextlib.contextmanager
def _context(size: int) -> Iterator[c_void_p]:
    context = _pointer("ggml_init", _InitParams(size, None, False))
    try:
        yield context
    finally:
        library("base").ggml_free(context)


def _pointer(name: str, *arguments: Any) -> c_void_p:
    function = library("base")[name]
    function.restype = c_void_p
    return c_void_p(function(*arguments))
