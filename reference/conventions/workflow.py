"""What preparing, converting and exporting a whole model does to it."""

from dataclasses import replace

import numpy as np

from qconform.reference.bounded import Bounded
from qconform.reference.conventions.calibration import Scheme
from qconform.reference.conventions.tracking import Range, balanced_to_grid
from qconform.reference.floats import Array
from qconform.reference.grid import Grid
from qconform.reference.models.description import Node
from qconform.reference.models.layers import leaky
from qconform.reference.rules import Step


@Step
def weights_per_channel(node: Node) -> bool:
    """Whether the layer's weights get a range for each channel when that is asked for."""
    return True


@weights_per_channel.convention("depthwise-weights-share-a-range")
def _not_depthwise(node: Node) -> bool:
    """A depthwise convolution's weights get one range for all channels, where other convolutions get one each."""
    return not (node.groups == node.outputs > 1)


@Step
def symmetry(batches: Range, scheme: Scheme) -> tuple[Range, Scheme]:
    """What a model's quantizer tracks, and the scheme by which its parameters follow from that."""
    return batches, scheme


@symmetry.convention("symmetry-shapes-each-batch")
def _balanced_then_affine(batches: Range, scheme: Scheme) -> tuple[Range, Scheme]:
    """A symmetric quantizer widens each batch's range to the proportions of its grid, such as -128 : 127, and then
    treats what it has tracked as any other range. Its zero point is the middle one only if that is in proportion."""
    if not scheme.symmetric:
        return batches, scheme
    return balanced_to_grid(batches, scheme.qmin, scheme.qmax), replace(scheme, symmetric=False)


@Step
def output_needs_quantizer(node: Node) -> bool:
    """Whether training must put this layer's output on a grid before a weighted layer takes it."""
    return True


@output_needs_quantizer.convention("sigmoid-output-trains-in-float")
def _not_sigmoid(node: Node) -> bool:
    """A sigmoid's output gets no fake quantizer, so the next layer trains on float inputs."""
    return node.type != "sigmoid"


@Step
def bias_in_training(direct: bool) -> bool:
    """Whether training rounds a bias to steps of x_scale * w_scale. A `direct` input comes from its quantizer."""
    return False


@bias_in_training.convention("bias-fake-quantized")
def _bias_rounded(direct: bool) -> bool:
    """Training already rounds each bias to whole steps of x_scale * w_scale, as the integer model will. A bias before
    a batch norm is rounded in evaluation only, and one behind pooling or flattening never."""
    return direct


@Step
def relu_after_preparing(node: Node) -> bool:
    return True


@relu_after_preparing.convention("matmul-relu-lost", fault=True, advice="Apply the ReLU as a layer of its own.")
def _relu_lost(node: Node) -> bool:
    """Preparing a batched product for training drops its ReLU, and the converted model has none either."""
    return node.type != "batch_matmul"


@Step
def float_matmul_bias(node: Node) -> Array:
    """The bias of a batched product before conversion, shaped [channels, columns, 1]."""
    return node.per_channel("bias")


@float_matmul_bias.convention(
    "matmul-bias-changes-axis", fault=True, advice="Add the bias of a batched product in a layer of its own."
)
def _along_columns(node: Node) -> Array:
    """Before conversion a batched product adds its bias along the columns, and after it along the outputs."""
    if not node.bias or node.shape[2] != node.outputs:
        return node.per_channel("bias")
    return np.tile(node.tensors["bias"][:, None], (node.channels, 1, 1))


@Step
def sum_observed_after_relu() -> bool:
    return True


@sum_observed_after_relu.convention("sum-observed-before-relu")
def _before_relu() -> bool:
    """A sum is quantized before its ReLU, so its range also covers the negative values. Where conversion adds
    quantizers, one after the ReLU takes its place."""
    return False


@Step
def sum_takes_settings() -> bool:
    return True


@sum_takes_settings.convention("sum-quantizer-ignores-settings", fault=True, advice="Keep to the default settings.")
def _defaults() -> bool:
    """The quantizer of a sum keeps its default momentum, whatever the other activations were given."""
    return False


def _as_stored(grid: Grid) -> Grid:
    return replace(grid, qmin=-128, qmax=127) if grid.qmin < 0 else replace(grid, qmax=255)


@Step
def converted_range(grid: Grid) -> Grid:
    """The codes that an activation may take after conversion or export."""
    return grid


@converted_range.convention("reduced-range-not-enforced", advice="Calibrate on data that covers the real range.")
def _eighth_bit(grid: Grid) -> Grid:
    """Training clips activations to 7 bits, but the converted model clips them to 8, so values past the calibrated
    range come through."""
    return _as_stored(grid) if grid.qmax - grid.qmin == 127 else grid


@converted_range.convention("lowest-code-added")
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
def keeps_zero_point() -> bool:
    return True


@keeps_zero_point.convention(
    "zero-point-recomputed-at-conversion",
    fault=True,
    advice="Avoid a range from -a to a, such as that of data scaled to [-1, 1], or compare the two zero points.",
)
def _recomputed() -> bool:
    """Conversion derives each zero point from the range again, in other arithmetic. A range from -a to a puts it on a
    tie, so the converted model can clip one step higher or lower than the trained one."""
    return False


@Step
def quantizers_added() -> bool:
    return False


@quantizers_added.convention("conversion-adds-quantizers")
def _added() -> bool:
    """The converted model quantizes tensors that training left in float, so it rounds and clips where training did
    not."""
    return True


@Step
def runs_on_integers(node: Node) -> bool:
    return True


@runs_on_integers.convention(
    "linear-batch-norm-stays-float", fault=True, advice="Write the layer as a 1x1 convolution, or fold it yourself."
)
def _not_linear_with_norm(node: Node) -> bool:
    """A linear layer with a batch norm is converted without a word to a float kernel between a dequantization and a
    quantization."""
    return not (node.type == "linear" and node.batch_norm)


@runs_on_integers.convention("zero-gamma-stays-float", fault=True, advice="Remove the channels whose gamma is 0.")
def _not_with_zero_gamma(node: Node) -> bool:
    """A gamma of 0 leaves its channel no folded weight scale, and the whole layer is converted without a word to a
    float kernel."""
    return not (node.batch_norm and (node.tensors["gamma"] == 0).any())


@runs_on_integers.convention(
    "batched-product-stays-float", fault=True, advice="Put its bias and its ReLU in layers of their own."
)
def _not_batched_product(node: Node) -> bool:
    """A batched product's kernel takes no bias or ReLU. With either, its own output has no grid, and it is converted
    without a word to a float kernel."""
    return not (node.type == "batch_matmul" and (node.bias or node.relu))


@Step
def folds_into_one_range(node: Node) -> bool:
    """Whether a layer whose weights trained with one range still runs on integers with its batch norm folded in."""
    return True


@folds_into_one_range.convention(
    "one-range-before-batch-norm-stays-float", fault=True, advice="Train with a range for each channel."
)
def _not_with_one_range(node: Node) -> bool:
    """A convolution that has one range for its weights, and a batch norm, is converted without a word to a float
    kernel."""
    return node.type != "conv"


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


@side_with_kernels.convention("departs-before-export")
def _before(shift: Array) -> Array:
    """The other causes are at work in the model before export. The exported one is free of them."""
    return -shift


@Step
def blocked_layout(model: list[Node]) -> bool:
    """Whether a model that was to be exported in blocks of four channels is."""
    return True


@blocked_layout.convention("layout-silently-kept", advice="Use dense convolutions with a multiple of 4 channels.")
def _kept(model: list[Node]) -> bool:
    """A convolution that is depthwise, or whose channels are no multiple of 4, keeps its layout without a word."""
    return not any(node.type == "conv" and (node.outputs % 4 or node.groups == node.outputs) for node in model)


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
def rounds_before_addition() -> bool:
    return True


@rounds_before_addition.convention("addition-fused-into-convolution")
def _fused() -> bool:
    """A convolution and the addition after it run as one kernel, so the convolution's output is neither rounded nor
    clipped."""
    return False


@Step
def loader_dequantizes() -> bool:
    return True


@loader_dequantizes.convention("dequantize-runs-as-quantize", fault=True, advice="Keep to the model before saving.")
def _quantizes_again() -> bool:
    """In the loaded model each dequantizing op quantizes once more, so the layers get codes in place of real values,
    nearly all of them saturated."""
    return False
