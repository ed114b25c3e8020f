from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import output_of, parts_of, restored, same_grid, stored, stored_axis
from qconform.adapters.frameworks.executorch.elementwise import delegated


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
