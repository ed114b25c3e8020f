"""Putting a layer in the reference's terms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from qconform.adapters.api import Array, Outputs, supported_if
from qconform.adapters.inspection.records import Check, Tensor


def check(op: str, api: str, y: Tensor, **arguments: Any) -> Check:
    """A check of a kernel from codes to codes of the same type."""
    first = arguments["x" if "x" in arguments else "a"]
    supported_if(first.dtype == y.values.dtype, f"the reference has no kernel from {first.dtype} to {y.values.dtype}")
    grid = {} if op == "qmax_pool2d" else y.grid("y")
    return Check(op, api, {**arguments, **grid, "dtype": first.dtype.name}, {"y": y.values})


def unary(op: str, api: str, x: Tensor, y: Tensor, **arguments: Any) -> Check:
    """A check of a function whose output may be of another type."""
    types = {"dtype": x.values.dtype.name, "y_dtype": y.values.dtype.name}
    return Check(op, api, {**x.named("x"), **y.grid("y"), **types, **arguments}, {"y": y.values})


def weighted(op: str, api: str, x: Tensor, w: Tensor, y: Tensor, **arguments: Any) -> Check:
    return check(op, api, y, **x.named("x"), **w.named("w"), w_dtype=w.values.dtype.name, **arguments)


def linear(api: str, x: Tensor, w: Tensor, y: Tensor, **arguments: Any) -> Check:
    """`w` is [out, k], and the other two may have any leading axes."""
    outputs, depth = w.values.shape
    x, y = x.holding(x.values.reshape(-1, depth)), y.holding(y.values.reshape(-1, outputs))
    return weighted("qlinear", api, x, w, y, **arguments)


def matmul(api: str, a: Tensor, b: Tensor, y: Tensor, **arguments: Any) -> Check:
    return check("qbatch_matmul", api, y, **a.named("a"), **b.named("b"), b_dtype=b.values.dtype.name, **arguments)


def dynamic(api: str, x: Array, w: Tensor, y: Array, **arguments: Any) -> Check:
    """A linear layer that quantizes `x` itself. `w` is [out, k]."""
    outputs, depth = w.values.shape
    given = {"x": x.reshape(-1, depth), **w.to("int8").named("w"), **arguments}
    return Check("dynamic_linear", api, given, {"y": y.reshape(-1, outputs)})


def lstm(api: str, x: Array, w: Tensor, r: Tensor, outputs: Outputs, **arguments: Any) -> Check:
    """One layer in one direction, with time first and the gates in ONNX's order. `w` and `r` are [4 * hidden, k]."""
    w, r = w.to("int8"), r.to("int8")
    supported_if(not np.any(w.zero_point) and not np.any(r.zero_point), "its weights are not symmetric")
    weights = {"w": w.values, "r": r.values, "w_scale": w.grid("w")["w_scale"], "r_scale": r.grid("r")["r_scale"]}
    return Check("dynamic_lstm", api, {"x": x, **weights, **arguments}, outputs)


def requantization(api: str, x: Tensor, y: Tensor, **arguments: Any) -> Check:
    return unary("requantize", api, x, y, **arguments)


def conversion(op: str, api: str, x: Array, y: Array, codes: Tensor, axis: int | None = None) -> Check:
    """`quantize` or `dequantize`. `codes` is whichever of `x` and `y` has a grid."""
    real = x if op == "quantize" else y
    supported_if(real.dtype == np.float32, f"it converts {real.dtype}")
    scale, zero_point = (np.squeeze(item).tolist() for item in (codes.scale, codes.zero_point))
    grid = {"scale": scale, "zero_point": zero_point, "axis": axis if isinstance(scale, list) else None}
    return Check(op, api, {"x": x, **grid, "dtype": codes.values.dtype.name}, {"y": y})


def concatenation(api: str, parts: Sequence[Tensor], y: Tensor, axis: int, **arguments: Any) -> list[Check]:
    """The reference joins two to four tensors, so more are checked a few at a time."""
    supported_if(len(parts) > 1, "it joins a single tensor")
    edges = np.cumsum([0, *(part.values.shape[axis] for part in parts)])
    checks = []
    for chosen in np.array_split(np.arange(len(parts)), -(-len(parts) // 4)):
        grids = [parts[index].grid("x") for index in chosen]
        given = {name: parts[index].values for name, index in zip("abcd", chosen, strict=False)}
        piece = y.holding(np.take(y.values, range(edges[chosen[0]], edges[chosen[-1] + 1]), axis))
        params = {key: [grid[key] for grid in grids] for key in grids[0]}
        checks.append(check("qconcat", api, piece, **given, **params, axis=axis, **arguments))
    return checks


def same_padding(sizes: Sequence[int], kernel: Sequence[int], stride: Any, dilation: Any = 1) -> list[int]:
    """[top, left, bottom, right] for SAME, which puts an odd pixel at the end."""
    reach = (np.asarray(kernel) - 1) * dilation + 1
    total = np.maximum(reach - (np.asarray(sizes) - 1) % stride - 1, 0)
    return [int(side) for side in (*(total // 2), *(total - total // 2))]
