"""Ops that `onnx.reference` evaluates: those that only move data, and those without a rule of ours."""

import functools
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from qconform.adapters.inspection.records import in_words
from qconform.inspection.standard.ops import NoRule, Op, rule
from qconform.inspection.standard.ranges import ROUNDOFF, Range, is_real, roundoff
from qconform.reference.core.arrays import Array, f64

#: Each output element is an element of the first input, or a constant.
MOVES = {
    *("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Slice", "Split", "Gather"),
    *("Expand", "Tile", "Pad", "DepthToSpace", "SpaceToDepth", "GatherElements", "GatherND"),
}
#: Of the largest output: what an op with no derived bound is allowed.
_GUESSED_ERROR = 2.0**-14


@functools.lru_cache(maxsize=4096)
def _evaluator(op: Op) -> Any:
    from onnx.reference import ReferenceEvaluator  # slow to import, and small models do without it

    sides = (dict.fromkeys(filter(None, names)) for names in (op.inputs, op.outputs))
    graph = helper.make_graph([op.proto], "op", *([*map(helper.make_empty_tensor_value_info, x)] for x in sides))
    return ReferenceEvaluator(graph, opsets={op.domain: op.opset})


def _run(op: Op, inputs: Sequence[Array | None]) -> list[Array]:
    feeds = {name: values for name, values in zip(op.inputs, inputs, strict=True) if name}
    try:
        outputs = _evaluator(op).run(None, feeds)
    except Exception as error:  # it raises all kinds for what it lacks
        said = textwrap.shorten(in_words(error), 100, placeholder=" ...")
        raise NoRule(f"qconform cannot evaluate {op.written_as}, nor can onnx.reference ({said})") from error
    if not all(isinstance(values, np.ndarray | np.generic) for values in outputs):
        raise NoRule(f"{op.written_as} yields no tensor")
    return [np.asarray(values) for values in outputs]


def _at(op: Op, inputs: Sequence[Range | None], end: str) -> list[Array]:
    return _run(op, [getattr(given, end, None) for given in inputs])


@rule(*MOVES, "Concat", "Where", "Max", "Min", "ReduceMax", "ReduceMin", "Floor", "Ceil", "Round", "Sign", "Trilu")
def _selecting(op: Op, *inputs: Range | None) -> list[Range]:
    return _selected(op, inputs)


def _selected(op: Op, inputs: Sequence[Range | None]) -> list[Range]:
    """No output falls when an input rises, and none needs rounding."""
    given, centres = [x for x in inputs if x], _at(op, inputs, "centre")
    rounded = any(x.rounded for x in given)
    if all(x.is_exact for x in given):
        return [Range.exact(centre, rounded=rounded) for centre in centres]
    sure = all(x.is_exact or x.dtype == centres[0].dtype for x in given)
    ends = zip(centres, _at(op, inputs, "low"), _at(op, inputs, "high"), strict=True)
    return [Range(*arrays, rounded, sure) for arrays in ends]


@rule("Shape", "Size")
def _measuring(op: Op, x: Range) -> Range:
    shape = x.centre.shape[op.get("start", 0) : op.get("end")]
    return Range.exact(np.array(x.centre.size if op.type == "Size" else shape, np.int64))


@rule("Resize", "Upsample")
def _resize(op: Op, x: Range, *others: Range | None) -> Sequence[Range]:
    """A pixel's position is a float32, whose error grows with the image."""
    if op.get("mode") == "cubic" or (op.get("mode") == "linear" and not is_real(x.dtype)):
        return guessed(op, x, *others)
    y = _selected(op, (x, *others))[0]
    if op.get("mode", "nearest") == "nearest":
        factors = np.divide(y.centre.shape, np.maximum(x.centre.shape, 1))
        return [replace(y, sure=bool(np.all((factors % 1 == 0) | (np.log2(factors) % 1 == 0))))]
    error = ROUNDOFF * (8 + 4 * sum(x.centre.shape[2:])) * np.abs(f64(x.centre)).max(initial=0)
    return [Range.between(y.centre, f64(y.low) - error, f64(y.high) + error, x.dtype)]


def guessed(op: Op, *inputs: Range | None) -> list[Range]:
    given, found = [x for x in inputs if x], []
    for y in _at(op, inputs, "centre"):
        if op.type.startswith("Constant") or not any(map(is_real, (y.dtype, *(x.dtype for x in given)))):
            found.append(replace(Range.exact(y), sure=all(x.is_exact for x in given)))
        elif is_real(y.dtype):
            error = max(_GUESSED_ERROR, 2 * roundoff(y.dtype)) * np.abs(f64(y)).max(initial=0)
            found.append(replace(Range.around(f64(y), error, y.dtype), sure=False))
        else:
            found.append(replace(Range.exact(y), sure=all(x.is_exact and not x.rounded for x in given)))
    return found
