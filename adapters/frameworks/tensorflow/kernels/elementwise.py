from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.unweighted import input_of, operands, output_of, restored, stored
from qconform.adapters.frameworks.tensorflow import compiled, get, require_uniform_kernels, uniform_type


def qadd(call: Call, a: Array, b: Array, layout: str, threads: int, **params: Any) -> Outputs:
    require_uniform_kernels(call)
    implemented_if(threads == 1, "use several threads")
    first, second, y = operands(a, b, params, ["int16"])
    # The op takes qint32 only, so the codes travel in that type, with their own range.
    codes = [tf.constant(stored(x, layout).astype(np.int32), tf.qint32) for x in (a, b)]
    grids = [value for x in (first, second, y) for value in (np.float32(x.scale), np.int32(x.zero_point))]
    call.using("tf.raw_ops.UniformQuantizedAdd")
    total = _adder(call.variant, call.device, y.dtype, y.lowest, y.qmax)(*codes, *grids)
    return {"y": restored(get(call, total).view(np.int32), layout)}


@functools.cache
def _adder(variant: str, device: str, dtype: str, qmin: int, qmax: int) -> Callable[..., Any]:
    limits = np.iinfo(dtype)
    ranges = {"lhs": (limits.min, limits.max), "rhs": (limits.min, limits.max), "output": (qmin, qmax)}
    ends = {
        f"{name}_quantization_{end}_val": code
        for name, codes in ranges.items()
        for end, code in zip(("min", "max"), codes, strict=True)
    }

    def add(lhs: tf.Tensor, rhs: tf.Tensor, *grids: tf.Tensor) -> tf.Tensor:
        names = [f"{name}_{field}" for name in ranges for field in ("scales", "zero_points")]
        return tf.raw_ops.UniformQuantizedAdd(lhs=lhs, rhs=rhs, **dict(zip(names, grids, strict=True)), **ends)

    return compiled(Call(variant, device), add)


def requantize(call: Call, x: Array, **params: Any) -> Outputs:
    require_uniform_kernels(call)
    source, y = input_of(x, params), output_of(params, ["int16"])
    implemented_if(call.variant != "xla" or x.dtype == y.dtype == "int8", "carry other codes in qint32 under XLA")
    supported_if(y.dtype == "int8", "the kernel of UniformRequantize yields qint8 only")
    grids = [value for grid in (source, y) for value in (np.float32(grid.scale), np.int32(grid.zero_point))]
    call.using("tf.raw_ops.UniformRequantize")
    carrier, plain = uniform_type(x.dtype.name)
    run = _requantizer(call.variant, call.device, x.dtype.name, y.qmin, y.qmax)
    return {"y": get(call, run(tf.constant(x.astype(plain), carrier), *grids)).view(np.int8)}


@functools.cache
def _requantizer(variant: str, device: str, dtype: str, qmin: int, qmax: int) -> Callable[..., Any]:
    def apply(x: tf.Tensor, *grids: tf.Tensor) -> tf.Tensor:
        names = "input_scales", "input_zero_points", "output_scales", "output_zero_points"
        return tf.raw_ops.UniformRequantize(
            input=x,
            **dict(zip(names, grids, strict=True)),
            Tout=tf.qint8,
            input_quantization_min_val=np.iinfo(dtype).min,
            input_quantization_max_val=np.iinfo(dtype).max,
            output_quantization_min_val=qmin,
            output_quantization_max_val=qmax,
        )

    return compiled(Call(variant, device), apply)
