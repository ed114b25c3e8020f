"""ONNX Runtime's QAttention: a quantized projection to queries, keys and values, and attention in float."""

from typing import Any

import numpy as np

from qconform.inspection.standard.ops import RULES, NoRule, Op, rule
from qconform.inspection.standard.ranges import Range


def _apply(type: str, *inputs: Range | None, **attributes: Any) -> Range:
    y = RULES[type](Op("", type, [], [], attributes), *inputs)
    assert isinstance(y, Range)
    return y


def _hidden(op: Op, mask: Range | None, length: int) -> Range:
    """What is added to the scores, [batch, 1, queries, keys]."""
    places = np.arange(length)
    if mask is not None and mask.centre.ndim not in (1, 2, 3):
        raise NoRule("its mask has four axes")
    shown = np.ones((1, length), bool) if mask is None else mask.centre > 0
    if mask is not None and mask.centre.ndim == 1:
        shown = places < mask.centre[:, None]
    shown = shown[:, None] if shown.ndim == 2 else shown
    shown = shown & (places <= places[:, None]) if op.get("unidirectional") else shown
    return Range.exact(np.where(shown, 0, op.get("mask_filter_value", -10000.0)).astype(np.float32)[:, None])


@rule("QAttention")
def _attention(
    op: Op, x: Range, w: Range, bias: Range, x_scale: Range, w_scale: Range, *optional: Range | None
) -> Range:
    mask, x_zero, w_zero, past = (*optional, None, None, None, None)[:4]
    (batch, length, _), heads = x.centre.shape, op.get("num_heads")
    if past is not None or op.get("do_rotary") or (mask is not None and len(mask.centre) not in (1, batch)):
        raise NoRule("it has a past, a rotation or padding in front")
    sums = _apply("Cast", _apply("MatMulInteger", x, w, x_zero, w_zero), to=1)
    projected = _apply("Add", _apply("Mul", sums, _apply("Mul", x_scale, w_scale)), bias)

    def part(index: int, *order: int) -> Range:
        return projected.moved(lambda values: values.reshape(batch, length, 3, heads, -1)[:, :, index].transpose(order))

    queries, keys, values = part(0, 0, 2, 1, 3), part(1, 0, 2, 3, 1), part(2, 0, 2, 1, 3)
    factor = Range.exact(np.array(op.get("scale") or queries.centre.shape[-1] ** -0.5, np.float32), rounded=True)
    scores = _apply("Add", _apply("Mul", _apply("MatMul", queries, keys), factor), _hidden(op, mask, length))
    mixed = _apply("MatMul", _apply("Softmax", scores), values)
    return mixed.moved(lambda values: values.transpose(0, 2, 1, 3).reshape(batch, length, -1))
