"""Naming damage. A name is given only if undoing that damage brings the weights back."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from qconform.checkpoints.judging.errors import Errors
from qconform.checkpoints.reading.layouts import AWQ_ORDER
from qconform.checkpoints.weights import Coded, Weights, cells
from qconform.reference.core.arrays import Array, f32
from qconform.reference.tensors.blockwise.elements import Integers
from qconform.reference.tensors.blockwise.formats import Parts
from qconform.results.records import Cause

_REWRITE = "Quantize the model again. If the damage comes back, report it to the tool that wrote the file."
CAUSES = {
    name: Cause(description, fault=True, advice=advice or _REWRITE)
    for name, description, advice in (
        ("wrong-packing-order", "The codes are right, but are packed in another order than the format has.", ""),
        ("scales-shifted", "Each block has the scale of its neighbour.", ""),
        ("scales-transposed", "The scales are stored by columns where the format has rows, or the reverse.", ""),
        (
            "zero-point-off-by-one",
            "Every value is one step too high or too low.",
            "For GPTQ, check checkpoint_format: gptq stores each zero point less one, and gptq_v2 does not.",
        ),
        (
            "codes-with-wrong-sign-bit",
            "The codes are in two's complement where the format has an offset, or the reverse.",
            "",
        ),
        ("codes-truncated", "The codes were cut off, down or toward zero, and not rounded to the nearest.", ""),
        ("wrong-scale", "The codes are right, and their scale is not.", ""),
        ("values-zeroed", "The values are 0, and the float weights are not.", "Copy or download the file again."),
        (
            "not-finite",
            "A scale or a value is NaN or infinite.",
            "Look for float weights that are too large for the type of the scales. If none is, copy the file again.",
        ),
        (
            "wrong-size",
            "The parts of the tensor do not fit each other, or the float weights.",
            "Check the configuration beside the file, and that --float names the same model.",
        ),
        (
            "wrong-arrangement",
            "The values are there, but not as the runtime expects them for this architecture.",
            "Convert the model again with llama.cpp's convert_hf_to_gguf.py, or the format's own tool.",
        ),
        ("tensor-missing", "The float model has it, the other layers have their like, and the checkpoint has not.", ""),
    )
}
#: Which code takes each place in a run.
_ORDERS = [
    *(np.arange(2 * mask) ^ mask for mask in (1, 16, 32)),
    *(np.arange(8) ^ mask for mask in (3, 6, 7)),
    *(order for known in (AWQ_ORDER, np.arange(32).reshape(2, 16).T.ravel()) for order in (known, np.argsort(known))),
]

#: In fewer cells, a wrong scale equals another by chance.
_FEWEST_MOVED = 4

Repair = Callable[[Parts], Parts]


def _reordered(names: tuple[str, ...], order: Array, axis: int, parts: Parts) -> Parts:
    places = np.arange(parts["codes"].shape[axis]).reshape(-1, len(order))[:, order].ravel()
    return {name: parts[name].take(places, axis) for name in names}


def _rolled(names: tuple[str, ...], shift: int, axis: int | None, parts: Parts) -> Parts:
    blocks = parts["scale"].shape[1]
    return {
        name: np.roll(parts[name], shift * (1 if axis == 0 else parts[name].shape[1] // blocks), axis) for name in names
    }


def _added(steps: Array | float, parts: Parts) -> Parts:
    return {"codes": f32(parts["codes"]) + f32(steps)}


def _repairs(w: Coded) -> Iterator[tuple[str, Repair]]:
    beside = tuple(name for name in w.parts if name not in ("codes", "tensor_scale"))
    for order in map(np.asarray, _ORDERS):
        if w.shape[1] % len(order) == 0:
            yield "wrong-packing-order", functools.partial(_reordered, ("codes",), order, 1)
        if w.shape[0] % len(order) == 0 and len(order) <= 8 and not w.is_gguf:
            for names in {("codes",), *([("zero_point",), ("codes", "zero_point")] * ("zero_point" in beside))}:
                yield "wrong-packing-order", functools.partial(_reordered, names, order, 0)
    for names in dict.fromkeys([("scale",), tuple(n for n in beside if n in ("scale", "offset")), beside]):
        for shift, axis in ((shift, axis) for shift in (1, -1) for axis in (None, 0, 1)):
            yield "scales-shifted", functools.partial(_rolled, names, shift, axis)
    if isinstance(element := w.blocking.format.element, Integers):
        middle = w.blocking.join(f32(w.parts["zero_point"])[..., None]) if "zero_point" in beside else 0
        outward = np.sign(f32(w.parts["codes"]) - middle)
        yield from (("zero-point-off-by-one", functools.partial(_added, side)) for side in (1, -1))
        yield from (("codes-truncated", functools.partial(_added, half)) for half in (0.5, outward / 2))
        count, lowest = 2**element.bits, element.lowest
        yield (
            "codes-with-wrong-sign-bit",
            lambda parts: {"codes": (f32(parts["codes"]) - lowest + count // 2) % count + lowest},
        )


def mended(x: Array, w: Weights, rows: Array, marks: Array | None = None) -> tuple[str, float]:
    """The damage whose undoing leaves the least error, and that error, in the marked cells of these rows."""
    near, floats = w.rows(rows), x[rows]
    chosen = Errors(floats, near).signal > 0 if marks is None else marks[rows]
    if not isinstance(w, Coded) or not isinstance(near, Coded) or not chosen.any():
        return "", np.inf
    tries = [(name, replace(near, parts=near.parts | repair(near.parts))) for name, repair in _repairs(near)]
    scale = w.parts["scale"]
    for other in (scale.reshape(scale.shape[::-1]).T, scale.T.reshape(scale.shape)):
        tries.append(("scales-transposed", replace(w, parts=w.parts | {"scale": other}).rows(rows)))
    if chosen.sum() < _FEWEST_MOVED:
        tries = [(name, repaired) for name, repaired in tries if not name.startswith("scales-")]
    if not tries:
        return "", np.inf
    errors = np.nan_to_num([np.median(Errors(floats, repaired).actual[chosen]) for _, repaired in tries], nan=np.inf)
    return tries[errors.argmin()][0], float(errors.min())


def name_of(errors: Errors, marks: Array, rows: Array) -> str:
    """The damage of the marked cells, judged in these rows, or "" if no known one fits."""
    chosen = marks[rows]
    x, y = (cells(values, errors.w)[chosen] for values in (f32(errors.x[rows]), errors.w.rows(rows).values))
    if not y.any():
        return "values-zeroed"
    name, left = mended(errors.x, errors.w, rows, marks)
    fitted = y * np.nan_to_num((x * y).sum(-1, keepdims=True) / (y * y).sum(-1, keepdims=True))
    rescaled = float(np.median(np.sqrt(np.mean(np.square(fitted - x), -1))))
    if rescaled < 0.8 * left:  # any wrong scale is mended by a free factor, and so only what nothing else mends
        name, left = "wrong-scale", rescaled
    before, plain = (np.median(part[rows][chosen]) for part in (errors.actual, errors.plain))
    return name if left < 0.7 * before and left < 2.5 * plain else ""
