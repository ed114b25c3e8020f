"""Sums of products. A float32 sum may be taken in any order, and an integer kernel's has no error."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from qconform.inspection.standard.borrowed import guessed
from qconform.inspection.standard.ops import Op, rule
from qconform.inspection.standard.ranges import ROUNDOFF, Range, is_real
from qconform.inspection.standard.windows import convolve, convolve_transposed
from qconform.reference.core.arrays import Array, f64

Product = Callable[[Array, Array], Array]
#: Beside the sum itself: each product, a factor, and the bias with its addition.
_OTHER_ROUNDINGS = 6


def summed(
    op: Op, product: Product, a: Range, b: Range, terms: int, bias: Range | None = None, factor: float = 1.0
) -> tuple[Array, Array | float]:
    """The product plus `factor` times the bias, and how far from it a right result can be."""
    noise = 0.0 if op.precise else (terms + _OTHER_ROUNDINGS) * ROUNDOFF + a.slack + b.slack
    left, right = f64(a.centre), f64(b.centre)
    y, error = product(left, right), np.zeros(())
    if noise or not a.is_exact:
        error = np.abs(product(noise * np.abs(left) + a.spread(), np.abs(right)))
    if not b.is_exact:
        error = error + np.abs(product(np.abs(left) + a.spread(), f64(b.spread())))
    if bias is not None:
        offset = factor * f64(bias.centre)
        y, error = y + offset, error + (noise + bias.slack) * np.abs(offset) + abs(factor) * bias.spread()
    return y, error


def reshaped(x: Range, *shape: int) -> Range:
    return x.moved(lambda values: values.reshape(shape))


@rule("MatMul")
def _matmul(op: Op, a: Range, b: Range) -> Range | Sequence[Range]:
    if not is_real(a.dtype):
        return guessed(op, a, b)
    return Range.around(*summed(op, np.matmul, a, b, a.centre.shape[-1]), a.dtype)


@rule("Gemm")
def _gemm(op: Op, a: Range, b: Range, c: Range | None = None) -> Range:
    def product(left: Array, right: Array) -> Array:
        y = (left.T if op.get("transA") else left) @ (right.T if op.get("transB") else right)
        return np.asarray(op.get("alpha", 1.0) * y)

    terms = a.centre.shape[0 if op.get("transA") else 1]
    return Range.around(*summed(op, product, a, b, terms, c, op.get("beta", 1.0)), a.dtype)


@rule("Conv", "ConvTranspose")
def _convolution(op: Op, x: Range, w: Range, bias: Range | None = None) -> Range:
    product = partial(convolve if op.type == "Conv" else convolve_transposed, op)
    terms = w.centre[0].size if op.type == "Conv" else w.centre[:, 0].size
    bias = bias and reshaped(bias, -1, *[1] * (x.centre.ndim - 2))
    return Range.around(*summed(op, product, x, w, terms, bias), x.dtype)


@rule("MatMulInteger", "ConvInteger")
def _integer(op: Op, a: Range, b: Range, a_zero: Range | None = None, b_zero: Range | None = None) -> Range:
    """A list of zero points goes with the rows of `a`, and with the outputs of `b`."""

    def centred(x: Range, zero: Range | None, trailing: int) -> Range:
        offset = np.zeros(()) if zero is None else f64(zero.centre)
        offset = offset.reshape(-1, *[1] * trailing) if offset.ndim == 1 and offset.size > 1 else offset.squeeze()
        offset = f64(zero.centre) if zero is not None and zero.centre.ndim > 1 else offset
        doubt = x.spread() + (0.0 if zero is None else np.max(zero.spread()))
        return Range.around(f64(x.centre) - offset, doubt, np.dtype(np.float64))

    is_conv, exactly = op.type == "ConvInteger", Op(op.name, op.type, [], [], precise=True)
    left, right = centred(a, a_zero, 1), centred(b, b_zero, b.centre.ndim - 1 if is_conv else 0)
    y, error = summed(exactly, partial(convolve, op) if is_conv else np.matmul, left, right, 0)
    return Range.around(y.astype(np.int64), np.asarray(error).astype(np.int64), np.dtype(np.int32))
