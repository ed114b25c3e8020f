"""Judging a layer that the runtime simulates: it dequantizes the operands, computes in float32, and quantizes.

Float32 sums depend on their order, so no convention can reproduce them. An output is right if it is the code of a
value within their noise of the exact one.
"""

import numpy as np

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, Interval
from qconform.reference.core.registry import Arguments
from qconform.reference.numerics.floats import gamma
from qconform.reference.ops.pooling import window_means
from qconform.reference.tensors.convolution import Geometry, as_pair
from qconform.reference.tensors.layer import Layer
from qconform.spec.case import Prepared

#: Beside the sum itself: each operand, each product, the bias and its addition, a divisor, and the output's scale.
_OTHER_ROUNDINGS = 8


def with_float_noise(prepared: Prepared) -> Prepared:
    """The same case, with room for the noise."""
    given, op, truth = prepared.arguments, prepared.case.op.name, prepared.truth["y"].value
    if op == "qmax_pool2d":
        return prepared
    (value, terms), (size, _) = _real(op, given, signed=True), _real(op, given, signed=False)
    roundings = terms + _OTHER_ROUNDINGS
    limits = np.iinfo(truth.dtype)
    low, high = (
        np.clip(
            np.rint((value + sign * gamma(roundings) * size) / f64(f32(given["y_scale"]))) + given["y_zero_point"],
            given.get("qmin", limits.min),
            given.get("qmax", limits.max),
        )
        for sign in (-1, 1)
    )
    basis = f"it ran in float32, so a value within {roundings} roundings of a tie may get either code"
    codes = Interval(truth, low, high)
    expected = Expected(truth, np.where(high - low > 1, codes.radius, 0.0), basis, other=codes.far_end)
    return Prepared(prepared.case, given, {"y": expected})


def _real(op: str, given: Arguments, *, signed: bool) -> tuple[Array, int]:
    """The exact real output and the length of its sums. Without `signed`, every term counts by its size."""

    def term(values: Array) -> Array:
        return values if signed else np.abs(values)

    def real(name: str, scale: float, zero_point: int) -> Array:
        return term(f64(given[name]) - zero_point) * f64(f32(scale))

    def operand(name: str) -> Array:
        return real(name, given[f"{name}_scale"], given[f"{name}_zero_point"])

    if op in ("qadd", "qmul"):
        return operand("a") + operand("b") if op == "qadd" else operand("a") * operand("b"), 1
    if op == "requantize":
        return operand("x"), 0
    if op == "qconcat":
        parts = zip("abcd", given["x_scale"], given["x_zero_point"], strict=False)
        return np.concatenate([real(*part) for part in parts], given["axis"]), 0
    if op == "qavg_pool2d":
        window = {name: given[name] for name in ("kernel", "stride", "padding", "ceil_mode", "count_padding")}
        return window_means(operand("x"), **window), int(np.prod(given["kernel"]))

    x, w = "ab" if op == "qbatch_matmul" else "xw"
    geometry = (
        Geometry.of(*(given[name] for name in ("stride", "padding", "dilation", "groups")))
        if "groups" in given
        else None
    )
    extra = as_pair("output_padding", given["output_padding"], 0) if "output_padding" in given else None
    weights = given[w].swapaxes(-1, -2) if w == "b" else given[w]
    zero_point = np.reshape(given[f"{w}_zero_point"], (-1, 1, 1) if extra else (-1, 1, 1, 1) if geometry else (-1, 1))
    x_steps = term(given[x].astype(np.int16) - np.int16(given[f"{x}_zero_point"]))
    w_steps = term(weights.astype(np.int16) - zero_point.astype(np.int16))
    layer = Layer(x_steps, f32(1), 0, w_steps, f32(1), f32(0), geometry, extra)
    scale = f64(f32(given[f"{x}_scale"])) * layer.per_output(f64(f32(given[f"{w}_scale"])))
    value = layer.sums * scale
    for name, unit in (("bias", scale), ("float_bias", 1.0)):
        if given.get(name) is not None:
            value = value + term(f64(layer.per_output(given[name]))) * unit
    return value, weights.size // layer.outputs if geometry else weights.shape[-1]
