from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import (
    Codes,
    Output,
    operands,
    output_of,
    parts_of,
    restored,
    same_grid,
    stored,
    stored_axis,
)
from qconform.adapters.frameworks.executorch.program import Program
from qconform.adapters.frameworks.executorch.xnnpack import Graph


def delegated(
    call: Call, kind: str, inputs: dict[str, Codes], y: Output, shape: Sequence[int], threads: int = 1, **fields: int
) -> Array:
    """Run one node of XNNPACK. `inputs` are by the name of their field."""
    graph = Graph()
    fields |= {name: graph.fed(*x) for name, x in inputs.items()}
    call.using(f"XNN{kind}")
    clamps = None if y.unclamped and not y.relu else (y.lowest, y.qmax)
    return graph.run(call, kind, fields, shape, y.dtype, y.scale, y.zero_point, clamps, threads)


def binary(call: Call, kind: str, a: Array, b: Array, layout: str, threads: int, **params: Any) -> Outputs:
    first, second, y = operands(stored(a, layout), stored(b, layout), params)
    shape = np.broadcast_shapes(first.values.shape, second.values.shape)
    return {"y": restored(delegated(call, kind, {"input1_id": first, "input2_id": second}, y, shape, threads), layout)}


def qadd(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "Add", **arguments) if call.variant == "xnnpack" else _portable_sum(call, **arguments)


def qmul(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "Multiply", **arguments)


def _portable_sum(call: Call, a: Array, b: Array, layout: str, **params: Any) -> Outputs:
    first, second, y = operands(stored(a, layout), stored(b, layout), params)
    supported_if(y.dtype == "uint8", "the portable sum takes uint8 only")
    supported_if(a.shape == b.shape, "the portable sum does not broadcast")
    program, name = Program(), "quantized_decomposed::add.out"
    given = [item for x in (first, second) for item in (program.fed(x.values), x.scale, x.zero_point, 0, 255)]
    call.using(name)
    total = program.kernel(
        name, *given, y.scale, y.zero_point, y.lowest, y.qmax, shape=first.values.shape, dtype=y.dtype
    )
    return {"y": restored(program.run(call, total), layout)}


def qsub(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "Subtract", **arguments)


def qconcat(call: Call, axis: int, layout: str, **params: Any) -> Outputs:
    parts, y = [x._replace(values=stored(x.values, layout)) for x in parts_of(params)], output_of(params)
    supported_if(not y.relu, "XNNPACK's concatenation has no fused clamp")
    supported_if(all(same_grid(x, y) for x in parts), "XNNPACK joins tensors on one grid only")
    shape = list(parts[0].values.shape)
    axis = stored_axis(axis, len(shape), layout)
    shape[axis] = sum(x.values.shape[axis] for x in parts)
    names = [f"input{number}_id" for number in range(1, 6)]
    inputs, unused = dict(zip(names, parts, strict=False)), dict.fromkeys(names[len(parts) :], 0)
    return {"y": restored(delegated(call, f"Concatenate{len(parts)}", inputs, y, shape, axis=axis, **unused), layout)}
