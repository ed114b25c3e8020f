"""What a finding keeps of its inputs, so that a report can show what went in, and how unusual that is."""

import numpy as np
from msgspec.structs import replace

from qconform.judge.verdict import number
from qconform.reference.core.arrays import Array, f64
from qconform.results.records import Glimpse, Result
from qconform.spec.case import Prepared

_MOST_IN_FULL = 16
_FIRST = 4
#: The largest magnitude of a trained network's tensor, and any of its scales, lies between these.
_USUAL = (1e-7, 1e5)


def with_inputs(result: Result, prepared: Prepared) -> Result:
    if not result.is_finding:
        return result
    tensors = prepared.inputs
    scales = [f64(value) for name, value in prepared.params.items() if _is_scale(name, value)]
    return replace(
        result,
        inputs={name: _glimpse(values) for name, values in tensors.items() if name not in result.worst_inputs},
        extreme=any(map(_is_extreme, [*tensors.values(), *scales])),
    )


def _is_scale(name: str, value: object) -> bool:
    return name.rpartition("_")[2] == "scale" and isinstance(value, float | list)


def _glimpse(values: Array) -> Glimpse:
    shown = values.size if values.size <= _MOST_IN_FULL else _FIRST
    return Glimpse(list(values.shape), [number(value) for value in values.flat[:shown]])


def _is_extreme(values: Array) -> bool:
    if values.dtype.kind != "f" or not values.size:
        return not values.size
    largest = float(np.abs(values).max())
    return largest != 0 and not _USUAL[0] <= largest <= _USUAL[1]
