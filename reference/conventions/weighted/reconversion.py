"""Runtimes that turn a quantized model back into floats and thresholds, and quantize it anew for their own kernels."""

from dataclasses import dataclass, field, replace

import numpy as np

from qconform.reference.conventions.kernels.requantization import Scaled, Steps, requantization
from qconform.reference.conventions.weighted.accumulation import weight_scales_in_use, weights_in_use
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.floats import SMALLEST_NORMAL
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.layer import Layer

_HIGHEST = 127


def _threshold(scale: Array, highest: int = _HIGHEST) -> Array:
    return f32(f64(scale) * highest)


def _steps_per_unit(threshold: Array, highest: int = _HIGHEST) -> Array:
    return f32(highest * f64(f32(1) / threshold))


def _by_row(values: Array, layer: Layer) -> Array:
    return values.reshape(-1, *[1] * (layer.w.ndim - 1))


def _is_row_per_output(layer: Layer) -> bool:
    """Whether the first axis of the weights is the output channel, as it is not in a batch or when transposed."""
    return layer.w.ndim == 2 if layer.geometry is None else layer.output_padding is None


@dataclass(frozen=True, eq=False)
class _Dequantized(Layer):
    """A layer whose weights no longer lie on their grid. `w` holds them in steps, and `real` as they were computed."""

    real: Array = field(kw_only=True)


def _fractions(layer: Layer) -> Array:
    """The weights as fractions of their threshold."""
    return f32((f64(layer.w) - _by_row(layer.w_zero_point, layer)) / _HIGHEST)


def _real_weights(layer: Layer) -> Array:
    if isinstance(layer, _Dequantized):
        return layer.real
    return f32(_fractions(layer) * _by_row(_threshold(layer.w_scale), layer))


@weight_scales_in_use.convention(
    "square-weights-scaled-along-inputs", fault=True, advice="Give square weights one scale for the whole matrix."
)
def _along_inputs(layer: Layer) -> Layer:
    """The axis of per-channel scales is guessed from their number, so in a square matrix they are applied to the
    inputs and not to the outputs."""
    if layer.w.shape != (layer.w_scale.size,) * 2 or layer.w_scale.size == 1:
        return layer
    real = f32(_fractions(layer) * _threshold(layer.w_scale))
    steps = np.clip(np.nan_to_num(f64(real) / _by_row(layer.w_scale, layer)), -(2**14), 2**14)
    return _Dequantized(layer.x, layer.x_scale, layer.x_zero_point, steps, layer.w_scale, f32(0), real=real)


def _requantized(layer: Layer, real: Array, measured: Array, multiple: int = 1) -> Layer:
    """The layer with `real` quantized so that the largest of each row of `measured` is 127, in codes of this
    `multiple`."""
    threshold = np.maximum(np.abs(measured).reshape(len(real), -1).max(axis=1), f32(SMALLEST_NORMAL))
    steps = np.nan_to_num(f32(real * _by_row(_steps_per_unit(threshold), layer)))
    codes = multiple * np.clip(np.rint(steps / multiple), -128, _HIGHEST).astype(np.int16)
    return replace(layer, w=codes, w_scale=f64(threshold) / _HIGHEST, w_zero_point=f32(0))


@weights_in_use.convention("weights-requantized-per-channel")
def _per_channel(layer: Layer) -> Layer:
    """The weights are dequantized and rounded again, with each output channel's largest at 127, which moves them
    unless it is there already."""
    if not _is_row_per_output(layer):
        return layer
    real = _real_weights(layer)
    return _requantized(layer, real, real)


@weights_in_use.convention(
    "weight-scales-from-memory-chunks", fault=True, advice="Write the layer as a 1x1 convolution, or leave it in float."
)
def _from_chunks(layer: Layer) -> Layer:
    """The weights, stored [k, out], are quantized again per output channel, but each scale is measured on k values
    in a row of memory and not on that channel's column, so weights are clipped to the wrong maximum."""
    if layer.w.ndim != 2:
        return layer
    real = _real_weights(layer)
    return _requantized(layer, real, real.T)


@weights_in_use.convention(
    "weights-halved",
    fault=True,
    advice="Use a CPU with VNNI, where the kernel takes all 8 bits.",
)
def _halved(layer: Layer) -> Layer:
    """The weights are quantized again, with each output channel's largest at 127, but halved before rounding to keep
    pairs of products within 16 bits. The sum is doubled, so every weight loses its last bit."""
    if not _is_row_per_output(layer):
        return layer
    real = _real_weights(layer)
    return _requantized(layer, real, real, multiple=2)


@requantization.convention("scales-from-thresholds")
def _from_thresholds(values: Scaled, grid: Grid, rules: Rules) -> Steps:
    """Each scale is stored as a threshold T and rebuilt as 1 / (127 * (1 / T)), with 255 after a ReLU, and the sum
    goes through its real value in float32, which moves values beside a tie."""

    def rebuilt(scale: Array, highest: int = _HIGHEST) -> Array:
        return f32(f32(1) / _steps_per_unit(_threshold(scale, highest), highest))

    real = f32(f32(values.sums) * (rebuilt(values.a_scale) * rebuilt(values.b_scale)))
    if values.offset is not None:
        real = real + f32(values.offset)
    unsigned = grid.qmin == grid.zero_point
    return f32(real * (f32(1) / rebuilt(grid.scale, 255 if unsigned else _HIGHEST))), grid.zero_point
