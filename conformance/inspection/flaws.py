"""What a model file gets wrong, whatever the runtime makes of it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from qconform.adapters.inspection.records import DEQUANTIZED, MOVE, Bias, Check, Node
from qconform.reference.core.arrays import Array, f64
from qconform.results.records import Flaw

#: Far more than the roundings of a float32 product, however an exporter orders them.
_SCALE_SLACK = 2.0**-20
#: The largest float32 below 2^31, at which an exporter that clamps in float32 stops.
_BIAS_LIMIT = 2**31 - 128


def scale_ratio(bias: Bias) -> Array | None:
    """For each channel, the bias's scale over the product that kernels assume; None if the two agree."""
    scales = [f64(np.ravel(scale)) for scale in (bias.scale, bias.x_scale, bias.w_scale) if scale is not None]
    if len(scales) < 3 or any(scale.size not in (1, bias.values.size) for scale in scales):
        return None
    with np.errstate(all="ignore"):
        ratio = np.broadcast_to(scales[0] / (scales[1] * scales[2]), bias.values.size)
    stored = np.ravel(bias.scale if bias.scale is not None else [])  # a float16 scale is rounded far more
    slack = np.maximum(_SCALE_SLACK, f64(np.spacing(stored)) / scales[0]) if stored.itemsize < 4 else _SCALE_SLACK
    return ratio if np.any(np.abs(ratio - 1) > slack) else None


def of_bias(bias: Bias) -> Iterator[Flaw]:
    values = f64(bias.values.ravel())
    if (ratio := scale_ratio(bias)) is not None:
        off = np.abs(ratio - 1)
        message = (
            f"the bias scale is {ratio[np.nanargmax(off)]:.7g} times input scale * weight scale"
            f"{_channels(off > _SCALE_SLACK)}"
        )
        advice = "An integer kernel takes the two to be equal. Quantize the bias again, with that product as its scale."
        yield Flaw("bias-scale", message, advice, serious=True)
    if (clipped := np.abs(values) >= _BIAS_LIMIT).any():
        advice = "Its real value was cut off. Raise the weight scale there, or remove the channel if it is dead."
        yield Flaw("bias-saturated", f"the bias is at the limit of int32{_channels(clipped)}", advice, serious=True)


def of_weights(check: Check, *, saturates_on: str) -> Iterator[Flaw]:
    given = check.arguments
    if given.get("float_bias") is not None:
        steps = f64(given["float_bias"]) / (given["x_scale"] * f64(given["w_scale"]))
        if (beyond := np.abs(steps) >= _BIAS_LIMIT).any():
            advice = "A kernel that quantizes the bias cuts it off. Raise the weight scale there."
            yield Flaw("bias-beyond-int32", f"the float bias does not fit int32{_channels(beyond)}", advice)
    rows = _rows(check) if saturates_on or given.get("bias") is not None else None
    if rows is not None and check.op in ("qlinear", "qconv2d") and getattr(given.get("bias"), "dtype", "") == np.int32:
        yield from _sum_overflows(given, rows)
    if saturates_on and rows is not None and rows.dtype == np.int8 and rows.shape[1] > 1:
        pairs = np.add(rows[:, :-1:2], rows[:, 1::2], dtype=np.int16)
        if count := np.count_nonzero(np.abs(pairs, out=pairs) > 128):
            code = 2**15 // int(pairs.max())
            message = (
                f"{count:,} of {pairs.size:,} pairs of weights overflow 16 bits at unsigned input codes above {code}"
            )
            advice = f"This kernel then saturates on {saturates_on}. Keep weights or activations to 7 bits."
            yield Flaw("weights-can-saturate", message, advice)


def _sum_overflows(given: Mapping[str, Any], rows: Array) -> Iterator[Flaw]:
    """Whether some input takes the bias plus the sum of products out of int32."""
    bias, limits = f64(given["bias"]), np.iinfo(given["dtype"])
    near = np.flatnonzero(np.abs(bias) + 255 * 255 * rows.shape[1] >= 2**31)
    w = f64(rows[near]) - np.broadcast_to(given["w_zero_point"], len(rows))[near, None]
    ends = [(end - given["x_zero_point"]) * w for end in (limits.min, limits.max)]
    low, high = (bias[near] + extreme(*ends).sum(axis=1) for extreme in (np.minimum, np.maximum))
    marks = np.zeros(len(rows), bool)
    marks[near] = ((low < -(2**31)) | (high >= 2**31)) & (np.abs(bias[near]) < _BIAS_LIMIT)
    if marks.any():
        advice = (
            "Raise the weight scale there. A dead channel, with tiny weights and an ordinary bias, is the usual reason."
        )
        yield Flaw("sum-can-overflow", f"the bias leaves too little of int32 for the sum{_channels(marks)}", advice)


def _rows(check: Check) -> Array | None:
    """The weights of each output, in the order in which a kernel pairs them."""
    given = check.arguments
    if check.op in ("qbatch_matmul", "integer_matmul") and given["b"].ndim > 1:
        return np.asarray(given["b"].swapaxes(-1, -2).reshape(-1, given["b"].shape[-2]))
    if "w" not in given or given.get("reduce_range") or not given["w"].size:
        return None
    w = given["w"].swapaxes(0, 1) if check.op == "qconv_transpose2d" else given["w"]
    return np.asarray(np.moveaxis(w, 1, -1).reshape(len(w), -1))


def _channels(marks: Array) -> str:
    if marks.all():
        return ""
    first = np.flatnonzero(marks)[0]
    return (
        f" in channel {first}" if marks.sum() == 1 else f" in {marks.sum()} of {marks.size} channels, first in {first}"
    )


def float_islands(nodes: Sequence[Node]) -> dict[int, Flaw]:
    """By index, the float layers that lie both after a quantized tensor and before one."""

    def spread(order: Sequence[int], forward: bool) -> set[int]:
        tensors: set[str] = set()
        reached = set()
        for index in order:
            node = nodes[index]
            near, far = (node.reads, node.writes) if forward else (node.writes, node.reads)
            if not tensors.isdisjoint(near):
                reached.add(index)
            if index in reached or (node.role != MOVE and not node.in_float and not _is_dynamic(node)):
                tensors.update(far)
        return reached

    order = range(len(nodes))
    advice = "Codes are converted on both sides, and integer-only hardware cannot run it. Quantize or replace the op."
    return {
        index: Flaw("float-island", f"{nodes[index].kernel} computes in float between quantized layers", advice)
        for index in spread(order, True) & spread(order[::-1], False)
        if nodes[index].role != MOVE and (nodes[index].in_float or nodes[index].unchecked == DEQUANTIZED)
    }


def _is_dynamic(node: Node) -> bool:
    """A dynamic layer takes and yields floats, so float layers around it are no island."""
    return node.role not in ("quantize", "dequantize") and (
        "dynamic" in node.role or node.output is None or node.output.values.dtype.kind == "f"
    )
