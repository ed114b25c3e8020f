"""Where the new pixels of a resized image lie."""

import numpy as np

from qconform.reference.conventions.codes.division import multiply_add
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.fixed_point import i64
from qconform.reference.tensors.kernels.sampling import Axis, Taps

EXACT_STRIDE = "Resize by a power of two, or to a size at which 1024 * input size / output size is whole."


@Step
def placement(axis: Axis, rules: Rules) -> Taps:
    over, under = axis.stride.as_integer_ratio()
    return Taps.at(2 * over * np.arange(axis.size) + (over - under) * axis.centred, 2 * under, axis.length)


def _in_float32(axis: Axis) -> tuple[Array, Array, Array]:
    """The indices of the new pixels, the stride, and how far a pixel's centre lies from its index."""
    return f32(np.arange(axis.size)), f32(float(axis.stride)), f32(axis.centred / 2)


@placement.convention("positions-by-float32-stride", redefines=True)
def _by_stride(axis: Axis, rules: Rules) -> Taps:
    """A pixel's position is its index times a float32 stride. That moves the weights of a blend slightly, and a
    position on the edge between two pixels may fall to either."""
    index, stride, half = _in_float32(axis)
    return Taps.at(f64(rules[multiply_add](index + half, stride, -half)), 1, axis.length)


@placement.convention("positions-by-float32-stride-and-offset", redefines=True)
def _by_stride_and_offset(axis: Axis, rules: Rules) -> Taps:
    """A pixel's position is its index times a float32 stride, plus the float32 position of the first pixel. That moves
    the weights of a blend slightly."""
    index, stride, half = _in_float32(axis)
    return Taps.at(f64(rules[multiply_add](index, stride, f32(half * stride - half))), 1, axis.length)


@placement.convention("positions-by-float32-factor", redefines=True)
def _by_factor(axis: Axis, rules: Rules) -> Taps:
    """A pixel's position is its index divided by a float32 factor. That moves the weights of a blend slightly, and a
    position on the edge between two pixels may fall to either."""
    index, _, half = _in_float32(axis)
    if axis.coordinates == "align_corners":
        return Taps.at(f64(index * f32(axis.length - 1) / f32(max(axis.size - 1, 1))), 1, axis.length)
    return Taps.at(f64((index + half) / f32(float(axis.factor)) - half), 1, axis.length)


@placement.convention("positions-by-float32-factor-or-corner-stride", redefines=True)
def _by_factor_or_stride(axis: Axis, rules: Rules) -> Taps:
    """A pixel's position is its index divided by a float32 factor or, with aligned corners, times a float32 stride.
    That moves the weights of a blend slightly, and a position on the edge between two pixels may fall to either."""
    return (_by_stride if axis.coordinates == "align_corners" else _by_factor)(axis, rules)


@placement.convention("stride-in-1024ths", fault=True, advice=EXACT_STRIDE)
def _in_1024ths(axis: Axis, rules: Rules) -> Taps:
    """The stride is rounded to 1/1024 of a pixel, and its error adds up along the row or column. The image is
    stretched, by up to a pixel in 2,048."""
    stride = (2048 * axis.stride + 1) // 2
    return Taps.at(stride * np.arange(axis.size) + (stride // 2 - 512) * axis.centred, 1024, axis.length)


@placement.convention(
    "stride-raised-to-65536ths", fault=True, advice="Resize by a whole factor, or use half-pixel centres."
)
def _in_65536ths(axis: Axis, rules: Rules) -> Taps:
    """The stride is raised to the next 1/65536 of a pixel, and its error adds up along the row or column. Far along,
    the next pixel is taken too early. This is with asymmetric coordinates only."""
    if axis.coordinates != "asymmetric":
        return placement.standard(axis, rules)
    return Taps.at((65536 * axis.stride // 1 + 1) * np.arange(axis.size), 65536, axis.length)


@placement.convention(
    "always-nearest-to-centre",
    fault=True,
    advice="Resize by a whole factor without align_corners, where all rules agree.",
)
def _always_centred(axis: Axis, rules: Rules) -> Taps:
    """Whichever coordinates and rounding were asked for, each new pixel takes the old one under its centre."""
    centres = (f32(np.arange(axis.size)) + f32(0.5)) * f32(axis.length) / f32(axis.size)
    return Taps.at(i64(centres), 1, axis.length)


@Step
def midway(taps: Taps) -> Taps:
    """The positions from which the nearest pixel is chosen."""
    return taps


@midway.convention("midway-within-a-millionth", redefines=True)
def _nearly_midway(taps: Taps) -> Taps:
    """A position within a millionth of a pixel of midway counts as midway, which undoes most of float32's error."""
    return taps._replace(weight=np.where(np.abs(taps.weight / taps.unit - 0.5) <= 1e-6, taps.unit / 2, taps.weight))


@midway.convention("midway-always-goes-up", fault=True, advice="Ask for round_prefer_ceil, in the float model too.")
def _always_up(taps: Taps) -> Taps:
    """A position midway between two pixels takes the second, although round_prefer_floor was asked for."""
    return taps._replace(weight=np.where(2 * taps.weight == taps.unit, 0.75 * taps.unit, taps.weight))
