from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import input_of, parts_of, restored, same_grid, stored, stored_axis
from qconform.adapters.frameworks.litert.elementwise import output_for
from qconform.adapters.frameworks.litert.interpreter import run
from qconform.adapters.frameworks.litert.model import Operator, fed, options, result


def requantize(call: Call, x: Array, **params: Any) -> Outputs:
    source, y = input_of(x, params), output_for(call, params)
    supported_if(y.unclamped, "QUANTIZE always uses the type's whole range")
    if call.variant == "xnnpack":
        supported_if(x.size, "XNNPACK takes no empty tensors")
        supported_if(x.dtype == y.dtype, "XNNPACK requantizes within one type only")
        supported_if(2**-8 <= source.scale / y.scale <= 2**7, "XNNPACK takes ratios of scales from 1/256 to 128 only")
    call.using(f"QUANTIZE, {x.dtype} to {y.dtype}")
    return {"y": run(call, Operator("QUANTIZE", [fed(*source)], [result(x.shape, y.dtype, y.scale, y.zero_point)]))}


def qconcat(call: Call, axis: int, layout: str, **params: Any) -> Outputs:
    parts, y = parts_of(params), output_for(call, params)
    supported_if(not y.relu, "CONCATENATION takes no fused activation")
    rescales = y.dtype == "uint8" and call.variant != "xnnpack"
    supported_if(rescales or all(same_grid(x, y) for x in parts), "this kernel joins tensors on one grid only")
    inputs = [fed(stored(x.values, layout), x.scale, x.zero_point) for x in parts]
    shape = list(inputs[0].shape)
    axis = stored_axis(axis, len(shape), layout)
    shape[axis] = sum(x.shape[axis] for x in inputs)
    output = result(shape, y.dtype, y.scale, y.zero_point)
    call.using(f"CONCATENATION, {y.dtype}")
    joined = run(call, Operator("CONCATENATION", inputs, [output], options("Concatenation", axis=axis)))
    return {"y": restored(joined, layout)}
