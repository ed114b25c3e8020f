"""The plain bugs that new kernels have, and the rounding rules that few have."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from qconform.reference.conventions.codes.encoding import saturation
from qconform.reference.conventions.codes.rounding import Rounder, tie_rule
from qconform.reference.conventions.unweighted.averaging import Counts, divisor
from qconform.reference.conventions.weighted.accumulation import accumulation
from qconform.reference.conventions.weighted.bias import float_bias_in_use
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.registry import Arguments, arguments_read
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.fixed_point import as_int32
from qconform.reference.numerics.integers import ROUNDINGS, wrapped
from qconform.reference.tensors.formats import CODE_FORMATS
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.layer import Layer

#: By its function in a formula, the convention that makes a rule the op's own. Ties to even need none.
ROUNDING_NAMES = {"half_away": "ties-away-from-zero", "half_up": "ties-toward-positive"}


def _rounding(function: str, name: str, description: str, fault: bool = False) -> None:
    def form(values: Array, up: Rounder) -> Array:
        return np.asarray(ROUNDINGS[function][0](values), np.asarray(values).dtype)

    advice = "Round to the nearest integer." * fault
    tie_rule.convention(name, fault=fault, advice=advice, description=description, rare=True)(form)
    ROUNDING_NAMES[function] = name


_rounding("half_to_zero", "ties-toward-zero", "Ties round toward zero: 1.5 becomes 1 and -1.5 becomes -1.")
_rounding("half_down", "ties-toward-negative", "Ties round toward minus infinity: 1.5 becomes 1 and -2.5 becomes -3.")
_rounding("half_odd", "ties-to-odd", "Ties round to the odd neighbour: 1.5 becomes 1 and 2.5 becomes 3.")
_rounding("trunc", "truncated", "The fraction is cut off, as by a cast to an integer, where it should round.", True)
_rounding("floor", "rounded-down", "Values are truncated downward, as by a plain right shift, and not rounded.", True)
_rounding("ceil", "rounded-up", "Every fraction is rounded up, and not to the nearest integer.", True)
_rounding(
    "half_then_trunc",
    "half-added-then-truncated",
    "Rounding is (int) (v + 0.5), which is a whole step too high for most negative values.",
    True,
)


def _whole_bias(function: str, name: str, how: str) -> None:
    description = f"A float bias is divided by x_scale * w_scale, and {how} to whole steps of the sum."

    @float_bias_in_use.convention(name, redefines=True, description=description, rare=True)
    def _form(bias: Array, scale: Array, rules: Rules) -> Array:
        return as_int32(ROUNDINGS[function][0](f64(bias) / scale))


_whole_bias("half_even", "integer-bias-ties-to-even", "rounded in float64, ties to even,")
_whole_bias("half_away", "integer-bias-ties-away", "rounded in float64, ties away from zero,")
_whole_bias("trunc", "integer-bias-truncated", "truncated")

_CLAMP = "Clamp the code to qmin and qmax, in a type that holds it, after the zero point is added."


@saturation.convention("overflow-wraps", fault=True, advice=_CLAMP, rare=True)
def _wraps(codes: Array, grid: Grid) -> Array:
    """A code past either end of the range wraps around, where it should saturate."""
    return f32((f64(codes) - grid.qmin) % (grid.qmax - grid.qmin + 1) + grid.qmin)


@saturation.convention("int16-wraps-before-clamp", fault=True, advice=_CLAMP, rare=True)
def _through_int16(codes: Array, grid: Grid) -> Array:
    """A narrower code is cut to 16 bits before it is clamped, so from 2^15 in size it can get any value."""
    return saturation.standard(wrapped(codes, 16) if grid.qmax <= 255 else codes, grid)


@saturation.convention("highest-code-unreachable", fault=True, advice=_CLAMP, rare=True)
def _short_of_the_top(codes: Array, grid: Grid) -> Array:
    """The upper clamp is one code too low."""
    return f32(np.clip(codes, grid.qmin, grid.qmax - 1))


@saturation.convention("clamped-symmetrically", redefines=True, rare=True)
def _symmetric(codes: Array, grid: Grid) -> Array:
    """Signed codes are clamped to a symmetric range, such as -127 to 127, so the lowest code is never used."""
    return f32(np.clip(codes, grid.qmin + (grid.qmin in (-128, -32768)), grid.qmax))


@saturation.convention("clamped-before-zero-point", fault=True, advice=_CLAMP, rare=True)
def _before_zero_point(codes: Array, grid: Grid) -> Array:
    """The steps are clamped to the range before the zero point is added, which cuts off a part of the range."""
    return saturation.standard(saturation.standard(codes - grid.zero_point, grid) + grid.zero_point, grid)


@accumulation.convention("padded-with-code-zero", fault=True, advice="Pad with x_zero_point.", rare=True)
def _padded_with_zero(layer: Layer) -> Array:
    """The padding holds the code 0 and not the zero point, so the border is wrong unless the zero point is 0."""
    if layer.geometry is None or not layer.x_zero_point:
        return layer.sums
    return f64(replace(layer, x_zero_point=0).sums - layer.x_zero_point * layer.per_output(layer.weight_sums))


@accumulation.convention(
    "weights-lose-last-bit", fault=True, advice="Use weights of 7 bits, or a CPU with VNNI.", rare=True
)
def _halved(layer: Layer) -> Array:
    """The weights are halved and rounded, to keep pairs of products within 16 bits, and the sum is doubled."""
    return replace(layer, w=2 * np.rint(layer.w / 2)).sums


@divisor.convention("padding-never-counted", fault=True, advice="Pad the image in a layer of its own.", rare=True)
def _never(counts: Counts, count_padding: bool) -> Array:
    """Padding does not count toward the mean, although it was asked to."""
    return counts.inside


def _misread(name: str, description: str, advice: str, **changes: Callable[[Any], Any]) -> None:
    """Register the bug that each of these arguments, where an op has it, is changed so."""

    @arguments_read.convention(name, fault=True, advice=advice, description=description, rare=True)
    def _form(arguments: Arguments) -> Arguments:
        present = {key: change(arguments[key]) for key, change in changes.items() if arguments.get(key) is not None}
        return arguments | present if present else arguments


def _filled(given: Any, value: Any) -> Any:
    """An input stays an array, and a param plain data."""
    filled = np.full_like(given, value)
    return filled if isinstance(given, np.ndarray) else filled.tolist()


def _zeros(given: Any) -> Any:
    return _filled(given, 0)


def _first(given: Any) -> Any:
    return _filled(given, np.ravel(given)[0]) if np.size(given) else given


def _transposed(w: Array) -> Array:
    return w.swapaxes(0, 1).reshape(w.shape) if w.ndim > 1 else w


_PASS = "Pass {} on to the kernel."
_misread("bias-ignored", "The bias is left out.", "Add the bias.", bias=np.zeros_like, float_bias=np.zeros_like)
_misread(
    "input-zero-point-ignored",
    "The zero point of the input is taken to be 0.",
    "Subtract the zero point from each input code.",
    x_zero_point=_zeros,
    a_zero_point=_zeros,
)
_misread(
    "weight-zero-point-ignored",
    "The zero point of the weights, or of the second operand, is taken to be 0.",
    "Subtract it from each code, or decline any but 0.",
    w_zero_point=_zeros,
    b_zero_point=_zeros,
)
_misread(
    "operand-zero-points-ignored",
    "The zero points of both operands are taken to be 0.",
    "Subtract each operand's zero point from its codes.",
    **dict.fromkeys(["x_zero_point", "w_zero_point", "a_zero_point", "b_zero_point"], _zeros),
)
_misread("output-zero-point-ignored", "The zero point of the output is never added.", "Add it.", y_zero_point=_zeros)
_misread(
    "first-scale-for-all-channels",
    "The per-channel scales are ignored: every channel gets the first one's.",
    "Index the scales by the channel.",
    **dict.fromkeys(["scale", "w_scale", "b_scale"], _first),
)
_misread(
    "first-zero-point-for-all-channels",
    "The per-channel zero points are ignored: every channel gets the first one's.",
    "Index the zero points by the channel.",
    **dict.fromkeys(["zero_point", "w_zero_point", "b_zero_point"], _first),
)
_misread(
    "first-grid-for-all-channels",
    "The per-channel scales and zero points are ignored: every channel gets the first one's.",
    "Index both by the channel.",
    scale=_first,
    zero_point=_first,
)
_misread(
    "weights-transposed",
    "The weights are read with their first two axes transposed.",
    "Check the layout that the kernel expects of its weights.",
    w=_transposed,
)
_misread(
    "weights-read-channels-last",
    "Weights in OIHW order are taken for OHWI, or the other way round.",
    "Check the layout that the kernel expects of its weights.",
    w=lambda w: np.moveaxis(w, 1, -1).reshape(w.shape) if w.ndim == 4 else w,
)
_misread(
    "filter-flipped",
    "Each filter is mirrored in height and width, as in a true convolution.",
    "Correlate: do not mirror the filter.",
    w=lambda w: w[:, :, ::-1, ::-1] if w.ndim == 4 else w,
)
_misread("dilation-ignored", "The dilation is taken to be 1.", _PASS.format("dilation"), dilation=lambda _: 1)
_misread("ceil-mode-ignored", "The last, partial window is left out.", _PASS.format("it"), ceil_mode=lambda _: False)


@arguments_read.convention("relu-ignored", fault=True, advice="Raise the lower clamp to the zero point.", rare=True)
def _no_relu(arguments: Arguments) -> Arguments:
    """The fused ReLU of an op without weights is left out."""
    return arguments | {"relu": False} if "relu" in arguments and "w" not in arguments else arguments


@arguments_read.convention("range-ignored", fault=True, advice="Clamp to qmin and qmax.", rare=True)
def _whole_range(arguments: Arguments) -> Arguments:
    """Codes are clamped to the limits of their type, and not to qmin and qmax."""
    code = CODE_FORMATS.get(arguments.get("y_dtype") or arguments.get("dtype", ""))
    if code is None or "qmin" not in arguments:
        return arguments
    return arguments | dict(zip(("qmin", "qmax"), map(int, code.limits), strict=True))


@arguments_read.convention("first-scale-for-both-operands", fault=True, advice="Rescale each by its own.", rare=True)
def _one_scale(arguments: Arguments) -> Arguments:
    """The second operand is given the scale of the first."""
    return arguments | {"b_scale": arguments["a_scale"]} if "a_scale" in arguments else arguments
