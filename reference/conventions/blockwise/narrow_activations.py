"""Rounding the activations of a weight-only product, so that a faster instruction can multiply them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qconform.reference.conventions.codes.rounding import nearest
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.floats import gamma
from qconform.reference.tensors.blockwise.coded_weights import CodedWeights
from qconform.reference.tensors.formats import REAL_FORMATS

#: From the finest to the coarsest. Each allows those before it, and None allows all.
ACCURACIES = ("float32", "float16", "bfloat16", "int8")
_LARGEST_CODE = 127
#: From an activation to a count of steps: the scale, its reciprocal and the product, and two of the reference's own.
_STEP_ROUNDINGS = 5
#: It stands for infinity in a sum, which then keeps its sign.
_INFINITE = 1e200


@dataclass(frozen=True)
class Activations:
    """What enters the product. All are [rows, k]."""

    values: Array
    #: What stands for `values` where they are only added up, to be multiplied by a zero point or an offset.
    summed: Array
    #: The size of one code, or 0 without codes.
    scale: Array
    #: Where a near tie may get either of two codes.
    in_doubt: Array

    @classmethod
    def of(cls, values: Array) -> "Activations":
        return cls(f64(values), f64(values), np.zeros(values.shape), np.zeros(values.shape, bool))

    def times(self, values: Array, weights: CodedWeights) -> Array:
        """The product with the transposed `values` of these weights."""
        total: Array = self.values @ values.T
        if not np.array_equal(self.summed, self.values):
            total += (self.summed - self.values) @ weights.lowest_values.T
        return total

    def doubt(self, values: Array) -> Array | float:
        """How far the near ties can move that product."""
        return np.asarray((self.scale * self.in_doubt) @ np.abs(values).T) if self.in_doubt.any() else 0.0

    @property
    def overflowed(self) -> Array:
        """The rows with an infinite scale or sum. Their products are infinite or NaN, by the order of the sum."""
        return np.asarray((np.maximum(np.abs(self.values), np.abs(self.summed)) >= _INFINITE).any(1, keepdims=True))


@Step
def allowed_accuracy(accuracy: str | None) -> str | None:
    return accuracy


@allowed_accuracy.convention("accuracy-setting-ignored", fault=True)
def _ignored(accuracy: str | None) -> str | None:
    """The activations are rounded to a narrower type than the caller allowed."""
    return None


def _allows(accuracy: str | None, dtype: str, rules: Rules) -> bool:
    if accuracy is None or ACCURACIES.index(dtype) <= ACCURACIES.index(accuracy):
        return True
    return rules[allowed_accuracy](accuracy) is None


@Step
def activation_type(x: Array, accuracy: str | None, rules: Rules) -> Array:
    return x


@Step
def activations(x: Array, block_size: int, accuracy: str | None, rules: Rules) -> Activations:
    return Activations.of(x)


def activations_read(x: Array, block_size: int, accuracy: str | None, rules: Rules) -> Activations:
    return rules[activations](rules[activation_type](x, accuracy, rules), block_size, accuracy, rules)


def _register_float(dtype: str, cost: str) -> None:
    @activation_type.convention(
        f"activations-rounded-to-{dtype}",
        redefines=True,
        description=f"The activations are rounded to {dtype} before the product, which adds noise {cost} below it.",
    )
    def _rounded(x: Array, accuracy: str | None, rules: Rules) -> Array:
        return REAL_FORMATS[dtype].nearest(x) if _allows(accuracy, dtype, rules) else x


_register_float("float16", "74 dB")
_register_float("bfloat16", "56 dB")

_ADVICE = "Ask for float32 activations where the engine has such a setting."


@activations.convention("activations-rounded-to-int8", redefines=True, advice=_ADVICE)
def _int8(x: Array, block_size: int, accuracy: str | None, rules: Rules) -> Activations:
    """The activations of each block of weights are quantized to int8, on the scale max|x| / 127. That adds noise 45 dB
    below the product, and more beside an outlier."""
    return _quantized(x, block_size, rules) if _allows(accuracy, "int8", rules) else Activations.of(x)


@activations.convention("activations-rounded-to-int8-by-32", redefines=True, advice=_ADVICE)
def _int8_by_32(x: Array, block_size: int, accuracy: str | None, rules: Rules) -> Activations:
    """Each 32 activations are quantized to int8, on the scale max|x| / 127, however long the blocks of weights are."""
    return _int8(x, min(block_size, 32), accuracy, rules)


@Step
def activation_codes(x: Array, scale: Array, rounded: Callable[[Array], Array]) -> Array:
    return rounded(np.where(scale > 0, x / scale, f32(0)))


@activation_codes.convention("small-activations-become-lowest-code", fault=True)
def _reciprocal_overflows(x: Array, scale: Array, rounded: Callable[[Array], Array]) -> Array:
    """Where a block of activations is under 3.7e-37, the reciprocal of its scale overflows, and every code is -128."""
    return np.where((scale > 0) & np.isinf(1 / scale), -128, activation_codes.standard(x, scale, rounded))


@activation_codes.convention("small-activations-become-zero", fault=True)
def _reciprocal_is_lost(x: Array, scale: Array, rounded: Callable[[Array], Array]) -> Array:
    """Where a block of activations is under 3.7e-37, the reciprocal of its scale overflows, and every code is 0."""
    return np.where(np.isinf(1 / scale), 0, activation_codes.standard(x, scale, rounded))


@Step
def stored_scale(scale: Array) -> Array:
    return scale


@stored_scale.convention("activation-scale-in-float16")
def _half_scale(scale: Array) -> Array:
    """The scale of int8 activations is stored in float16, so a block under 4e-6 is lost and one over 8e6 overflows."""
    return REAL_FORMATS["float16"].nearest(scale)


@Step
def summed_codes(codes: Array, scale: Array, values: Array) -> Array:
    return values


@summed_codes.convention("activation-sums-in-float16")
def _half_sums(codes: Array, scale: Array, values: Array) -> Array:
    """The sum of each block of int8 activations, which the offset of the weights multiplies, is stored in float16."""
    sums = np.zeros_like(values)
    sums[..., :1] = REAL_FORMATS["float16"].nearest(f32(codes.sum(-1, keepdims=True)) * scale)
    return np.clip(sums, -_INFINITE, _INFINITE)


def _quantized(x: Array, block_size: int, rules: Rules) -> Activations:
    """Where the scale is exactly a power of two, no way to divide by it rounds, and each code has one right value."""
    rows, k = x.shape
    blocks = np.pad(x, [(0, 0), (0, -k % min(block_size, k))]).reshape(rows, -1, min(block_size, k))
    largest = np.abs(blocks).max(-1, keepdims=True)
    scale = largest / f32(_LARGEST_CODE)
    codes = f64(rules[activation_codes](blocks, scale, lambda steps: nearest(steps, rules)))
    values = codes * np.minimum(f64(rules[stored_scale](scale)), _INFINITE)

    steps = np.abs(f64(blocks)) * _LARGEST_CODE / largest
    noisy = (np.frexp(scale)[0] != 0.5) | (f64(scale) * _LARGEST_CODE != largest)
    in_doubt = noisy & (np.abs(steps % 1 - 0.5) <= gamma(_STEP_ROUNDINGS) * steps)
    parts = values, rules[summed_codes](codes, scale, values), np.broadcast_to(f64(scale), blocks.shape), in_doubt
    return Activations(*(part.reshape(rows, -1)[:, :k] for part in parts))
