"""Constant weights are those of a `Linear4bit` in eval mode. Weights that come with the call go to `matmul_4bit`."""

from __future__ import annotations

from typing import Any

import bitsandbytes
import numpy as np
import torch

from qconform.adapters.api import Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.weight_only import Product, bit_stream
from qconform.adapters.frameworks.torch import get, put
from qconform.adapters.frameworks.torch.weight_only import real


def weight_only_matmul(call: Call, **arguments: Any) -> Outputs:
    product = Product(**arguments)
    by_rows = product.w_dtype == "int8" and product.is_symmetric and product.block_size == product.k
    implemented_if(not by_rows, "multiply with Linear8bitLt")
    supported_if(product.w_dtype == "nf4" and product.offset is None, "its blocks hold codes of NF4 or of its own FP4")
    product.require_plain_blocks((32, 64, 128, 256, 512, 1024, 2048, 4096))
    x = real(call, product, product.x)
    bias = None if product.bias is None else real(call, product, product.bias)
    packed, state = _weights(call, product, x.dtype)
    with torch.no_grad():
        if product.fed:
            supported_if(product.accuracy is None, "matmul_4bit has no setting for the accuracy of activations")
            call.using("bitsandbytes.matmul_4bit")
            y = bitsandbytes.matmul_4bit(x, packed, state, bias=bias)
        else:
            supported_if(product.accuracy != "int8", "its compute_dtype is a float type")
            call.using("bitsandbytes.nn.Linear4bit" + f", computing in {product.accuracy}" * bool(product.accuracy))
            y = _layer(product, packed, state, bias)(x)
    return {"y": get(call, y.float())}


def _weights(call: Call, product: Product, dtype: torch.dtype) -> tuple[torch.Tensor, Any]:
    table = bitsandbytes.functional.get_4bit_type("nf4", device=call.device)
    codes = np.searchsorted(table.cpu().numpy(), product.w).reshape(-1, 2)
    scale, shape = put(call, product.scale.ravel()), torch.Size(product.w.shape)
    state = bitsandbytes.functional.QuantState(scale, shape, table, product.block_size, "nf4", dtype)
    return put(call, bit_stream(codes[:, ::-1], 4)), state


def _layer(product: Product, packed: torch.Tensor, state: Any, bias: torch.Tensor | None) -> torch.nn.Module:
    compute = product.accuracy and getattr(torch, product.accuracy)
    layer = bitsandbytes.nn.Linear4bit(product.k, product.out, False, compute, False, "nf4", device="meta")
    saved = state.as_dict(packed=True)
    layer.weight = bitsandbytes.nn.Params4bit.from_prequantized(packed, saved, device=packed.device, module=layer)
    layer.bias = None if bias is None else torch.nn.Parameter(bias)
    return layer.eval()
