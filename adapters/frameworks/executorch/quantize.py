from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.frameworks.executorch.program import Program, type_number
from qconform.adapters.frameworks.executorch.xnnpack import Graph


def quantize(call: Call, x: Array, **params: Any) -> Outputs:
    quantizer = _quantizer(params)
    if call.variant == "portable":
        return _portable(call, "quantize", x, quantizer.float_dtype, quantizer, quantizer.storage)
    supported_if(quantizer.whole_range, "XNNPACK always uses the type's whole range")
    graph, grid = Graph(), _one_grid(call, quantizer)
    return {"y": graph.run(call, "Convert", {"input_id": graph.fed(x)}, x.shape, quantizer.dtype, *grid)}


def dequantize(call: Call, x: Array, **params: Any) -> Outputs:
    quantizer = _quantizer(params)
    if call.variant == "portable":
        real = quantizer.float_dtype
        return _portable(call, "dequantize", x, quantizer.storage, quantizer, real, type_number(real))
    graph, grid = Graph(), _one_grid(call, quantizer)
    return {"y": graph.run(call, "Convert", {"input_id": graph.fed(x, *grid)}, x.shape, "float32")}


def _quantizer(params: dict[str, Any]) -> Quantizer:
    quantizer = Quantizer(**params)
    supported_if(not quantizer.is_float8, "its quantizers are for integer codes")
    supported_if(quantizer.block_size is None, "its quantizers have one scale, or one a channel")
    supported_if(quantizer.float_dtype != "bfloat16", "its quantizers do not take bfloat16")
    return quantizer


def _portable(call: Call, verb: str, x: Array, x_type: str, quantizer: Quantizer, y_type: str, *more: int) -> Outputs:
    """4-bit codes are kept in bytes, with their own range."""
    program, (scale, zero_point) = Program(), quantizer.parameters(x.shape)
    source, name = program.fed(x, x_type), f"quantized_decomposed::{verb}_per_{quantizer.granularity}.out"
    grid: list[Any] = [scale.item(), zero_point.item()] if quantizer.axis is None else []
    if quantizer.axis is not None:
        grid = [program.fed(scale, "float64"), program.fed(zero_point, "int64"), quantizer.axis]
    limits = quantizer.qmin, quantizer.qmax, type_number(quantizer.storage)
    call.using(name)
    return {"y": program.run(call, program.kernel(name, source, *grid, *limits, *more, shape=x.shape, dtype=y_type))}


def _one_grid(call: Call, quantizer: Quantizer) -> tuple[Array, Array]:
    supported_if(quantizer.bits == 8 and quantizer.axis is None, "XNNPACK converts 8-bit codes with one scale only")
    supported_if(not quantizer.is_half, "XNNPACK converts codes from and to float32 only")
    call.using("XNNConvert")
    return quantizer.parameters(())
