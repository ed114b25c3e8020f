"""What converting and exporting a whole model does to it."""

from dataclasses import replace

import numpy as np

from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Expected, Outputs, flag
from qconform.reference.core.rules import Step
from qconform.reference.numerics.bounded import Bounded, leaky
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.nodes import Node


def _as_stored(grid: Grid) -> Grid:
    return replace(grid, qmin=-128, qmax=127) if grid.qmin < 0 else replace(grid, qmax=255)


@Step
def converted_range(grid: Grid) -> Grid:
    """The codes that an activation may take after conversion or export."""
    return grid


@converted_range.convention(
    "reduced-range-not-enforced", redefines=True, advice="Calibrate on data that covers the real range."
)
def _eighth_bit(grid: Grid) -> Grid:
    """Training clips activations to 7 bits, but the converted model clips them to 8, so values past the calibrated
    range come through."""
    return _as_stored(grid) if grid.qmax - grid.qmin == 127 else grid


@converted_range.convention("lowest-code-added", redefines=True)
def _lowest_code(grid: Grid) -> Grid:
    """Training clips activations at -127, and the converted model at -128."""
    return _as_stored(grid) if grid.qmax - grid.qmin == 254 else grid


@converted_range.convention("narrow-range-lost", fault=True, advice="Put a clip before each quantizer, or use 8 bits.")
def _range_lost(grid: Grid) -> Grid:
    """A range of fewer than 7 bits is dropped without a word, and activations are clipped to 8 bits."""
    return _as_stored(grid) if grid.qmax - grid.qmin < 127 else grid


@Step
def converted_prelu(x: Bounded, slope: float) -> Bounded:
    return leaky(x, slope)


@converted_prelu.convention("slope-scales-both-signs", fault=True, advice="Keep PReLU in float, or use LeakyReLU.")
def _both_signs(x: Bounded, slope: float) -> Bounded:
    """The integer PReLU multiplies positive values by the slope as well as negative ones."""
    return x.scaled(slope)


@Step
def derived_again(due: Outputs) -> Outputs:
    """Those of a quantizer's parameters that conversion derives from its range, and does not copy."""
    return {}


@derived_again.convention(
    "zero-point-recomputed-at-conversion",
    fault=True,
    advice="Avoid a range from -a to a, such as that of data scaled to [-1, 1], or compare the two zero points.",
)
def _recomputed(due: Outputs) -> Outputs:
    """Conversion derives each zero point from the range again, in other arithmetic. A range from -a to a puts it on a
    tie, so the converted model can clip one step higher or lower than the trained one."""
    return {"zero_point": due["zero_point"]}


@Step
def integer_layers(layers: list[Node]) -> list[Node]:
    """Those of the weighted layers that get an integer kernel."""
    return layers


@integer_layers.convention(
    "linear-batch-norm-stays-float", fault=True, advice="Write the layer as a 1x1 convolution, or fold it yourself."
)
def _not_linear_with_norm(layers: list[Node]) -> list[Node]:
    """A linear layer with a batch norm is converted without a word to a float kernel between a dequantization and a
    quantization."""
    return [node for node in layers if not (node.type == "linear" and node.batch_norm)]


@integer_layers.convention("zero-gamma-stays-float", fault=True, advice="Remove the channels whose gamma is 0.")
def _not_with_zero_gamma(layers: list[Node]) -> list[Node]:
    """A gamma of 0 leaves its channel no folded weight scale, and the whole layer is converted without a word to a
    float kernel."""
    return [node for node in layers if not (node.batch_norm and (node.tensors["gamma"] == 0).any())]


@integer_layers.convention(
    "batched-product-stays-float", fault=True, advice="Put its bias and its ReLU in layers of their own."
)
def _not_batched_product(layers: list[Node]) -> list[Node]:
    """A batched product's kernel takes no bias or ReLU. With either, its own output has no grid, and it is converted
    without a word to a float kernel."""
    return [node for node in layers if not (node.type == "batch_matmul" and (node.bias or node.relu))]


@Step
def integer_layers_with_one_range(layers: list[Node]) -> list[Node]:
    """The same, of layers whose weights trained with one range for all channels."""
    return layers


@integer_layers_with_one_range.convention(
    "one-range-before-batch-norm-stays-float", fault=True, advice="Train with a range for each channel."
)
def _not_before_a_norm(layers: list[Node]) -> list[Node]:
    """A convolution that has one range for its weights, and a batch norm, is converted without a word to a float
    kernel."""
    return [node for node in layers if not (node.type == "conv" and node.batch_norm)]


@integer_layers_with_one_range.convention(
    "one-range-stays-float", fault=True, advice="Train with a range for each channel."
)
def _never(layers: list[Node]) -> list[Node]:
    """Every layer that has one range for its weights is left without a word to a float kernel, between a
    dequantization and a quantization."""
    return []


@Step
def kernel_input_grid(entry: Grid) -> Grid | None:
    """The grid whose codes an exported convolution sums, if its output has no quantizer. None: it sums floats."""
    return entry


@kernel_input_grid.convention("unquantized-output-summed-in-float", redefines=True)
def _in_float(entry: Grid) -> Grid | None:
    """A convolution whose output has no quantizer runs in float32 on dequantized operands, so the other causes spare
    it."""
    return None


@Step
def bias_overflow(bias: Array, largest: Array) -> Array:
    """A real bias, of which some is past the `largest` that int32 steps can hold."""
    return bias


@bias_overflow.convention(
    "bias-saturates-int32", fault=True, advice="Keep each batch norm's gamma well above 0, or remove the channel."
)
def _saturated(bias: Array, largest: Array) -> Array:
    """A channel's weight scale is so small that its bias does not fit in int32, and the bias is clipped without a
    word."""
    return np.asarray(np.clip(bias, -largest, largest))


@Step
def side_with_kernels(shift: Array) -> Array:
    """How export moves the output, given how far the other conventions move it from the truth."""
    return shift


@side_with_kernels.convention("departs-before-export", redefines=True)
def _before(shift: Array) -> Array:
    """The other causes are at work in the model before export. The exported one is free of them."""
    return -shift


@Step
def blocked_layout(due: Expected, model: list[Node]) -> Expected:
    """The output that says that a model was exported in blocks of four channels."""
    return due


@blocked_layout.convention(
    "layout-silently-kept", redefines=True, advice="Use dense convolutions with a multiple of 4 channels."
)
def _kept(due: Expected, model: list[Node]) -> Expected:
    """A convolution that is depthwise, or whose channels are no multiple of 4, keeps its layout without a word."""
    unfit = (node.outputs % 4 or node.groups == node.outputs for node in model if node.type == "conv")
    return flag(False) if any(unfit) else due


@Step
def flattened_order(images: Array) -> Array:
    """NCHW images, in the order in which a converted model flattens them."""
    return images


@flattened_order.convention(
    "flatten-reads-blocked-layout", fault=True, advice="Export without the blocked layout, or flatten in float."
)
def _blocked(images: Array) -> Array:
    """Images are flattened as they lie in memory, in blocks of four channels, so the next layer gets its inputs in the
    wrong order."""
    batch, channels = images.shape[:2]
    return images if channels % 4 else images.reshape(batch, channels // 4, 4, -1).swapaxes(2, 3).reshape(images.shape)


@Step
def grid_before_addition(grid: Grid | None) -> Grid | None:
    """The grid of a convolution's output, where an addition takes it."""
    return grid


@grid_before_addition.convention("addition-fused-into-convolution", redefines=True)
def _fused(grid: Grid | None) -> Grid | None:
    """A convolution and the addition after it run as one kernel, so the convolution's output is neither rounded nor
    clipped."""
    return None


@Step
def unreported_bias(stored: Bounded, real: Bounded, scale: Array) -> Bounded:
    """The bias of an integer kernel, where the target does not show it."""
    return stored


@unreported_bias.convention("bias-truncated", excludes=("integer-bias",))
def _truncated(stored: Bounded, real: Bounded, scale: Array) -> Bounded:
    """A bias is cut toward zero to whole steps of x_scale * w_scale, not rounded, which moves it by up to one."""
    return real.in_steps(scale, np.trunc)
