"""Adding a bias to the sums of a weighted kernel."""

from dataclasses import replace

import numpy as np

from qconform.reference.conventions.codes.division import multiply_add
from qconform.reference.conventions.codes.rounding import nearest
from qconform.reference.conventions.kernels.requantization import BEYOND_FLOAT32, Scaled, around
from qconform.reference.conventions.weighted.accumulation import in_accumulator
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.fixed_point import as_int32


def _is_whole(bias: Array) -> bool:
    return bias.dtype.kind == "i"


def real_bias(bias: Array, scale: Array) -> Array:
    """An int32 bias counts steps of the sum. A float32 bias is a real value already."""
    return f32(f32(bias) * scale) if _is_whole(bias) else bias


@Step
def integer_bias_passed(bias: Array, scale: Array) -> Array:
    return bias


@integer_bias_passed.convention("bias-passed-as-float32", excludes=("requantized-through-float32", *BEYOND_FLOAT32))
def _passed_as_float(bias: Array, scale: Array) -> Array:
    """The API takes its bias as a real value in float32, which cannot tell large int32 biases apart."""
    return real_bias(bias, scale)


@Step
def bias_in_steps(bias: Array, scale: Array) -> Array:
    return f32(bias / scale)


@bias_in_steps.convention("integer-bias-by-reciprocal")
def _steps_by_reciprocal(bias: Array, scale: Array) -> Array:
    """The bias is multiplied by the float32 reciprocal of its scale before it is rounded, which moves one beside a
    tie."""
    return f32(bias * (f32(1) / scale))


@Step
def float_bias_in_use(bias: Array, scale: Array, rules: Rules) -> Array:
    return bias


@float_bias_in_use.convention(
    "integer-bias", redefines=True, excludes=("bias-divided-by-scale", "bias-times-reciprocal-scale")
)
def _rounded(bias: Array, scale: Array, rules: Rules) -> Array:
    """A float bias is rounded to whole steps of the sum, x_scale * w_scale, which moves the result by up to half of
    one."""
    return as_int32(nearest(rules[bias_in_steps](bias, scale), rules))


@Step
def int32_read(values: Array) -> Array:
    return values


@int32_read.convention("int32-read-through-float32", excludes=("float32-multiplier", "requantized-through-float32"))
def _through_float(values: Array) -> Array:
    """The sum, the bias and their total each pass through float32, which rounds those above 2^24."""
    return f64(f32(values))


@Step
def bias_addition(values: Scaled, bias: Array, rules: Rules) -> Scaled:
    if _is_whole(bias):
        read = rules[int32_read]
        return replace(
            values, sums=read(in_accumulator(np.add(read(values.sums), read(bias), dtype=np.float64), rules))
        )
    return replace(values, sums=in_accumulator(values.sums, rules), offset=f64(bias))


@bias_addition.convention("bias-divided-by-scale", excludes=("requantized-through-float32", *BEYOND_FLOAT32))
def _divided(values: Scaled, bias: Array, rules: Rules) -> Scaled:
    """The bias, a real value in float32, is divided by x_scale * w_scale and added to the sum in float32."""
    scale = f32(values.scale)
    return replace(values, sums=f32(f32(in_accumulator(values.sums, rules)) + real_bias(bias, scale) / scale))


@bias_addition.convention("bias-times-reciprocal-scale", excludes=("requantized-through-float32", *BEYOND_FLOAT32))
def _times_reciprocal(values: Scaled, bias: Array, rules: Rules) -> Scaled:
    """The bias, a real value in float32, is multiplied by 1 / (x_scale * w_scale) and added to the sum in float32."""
    sums, scale = f32(in_accumulator(values.sums, rules)), f32(values.scale)
    return replace(values, sums=rules[multiply_add](real_bias(bias, scale), f32(1) / scale, sums))


@bias_addition.convention("bias-added-as-real-value", excludes=("float32-multiplier", *BEYOND_FLOAT32))
def _added_last(values: Scaled, bias: Array, rules: Rules) -> Scaled:
    """The bias is scaled apart from the sum, and the two are added as real values in float32."""
    return replace(values, sums=in_accumulator(values.sums, rules), offset=f64(real_bias(bias, f32(values.scale))))


def biased(values: Scaled, bias: Array | None, rules: Rules) -> Scaled:
    """Add an int32 or a float32 bias, shaped to broadcast."""
    if bias is None:
        return replace(values, sums=rules[int32_read](in_accumulator(values.sums, rules)))
    scale = f32(values.scale)
    if _is_whole(bias):
        bias = around(rules)[integer_bias_passed](bias, scale)
    if not _is_whole(bias):
        bias = rules[float_bias_in_use](bias, scale, rules)
    return around(rules)[bias_addition](values, bias, rules)
