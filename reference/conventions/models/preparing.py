"""What preparing a whole model for training does to it."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from qconform.reference.conventions.observers.calibration import Scheme
from qconform.reference.conventions.observers.tracking import Range, balanced_to_grid
from qconform.reference.core.arrays import Array
from qconform.reference.core.rules import Step
from qconform.reference.numerics.bounded import Bounded
from qconform.reference.tensors.nodes import Node
from qconform.reference.tensors.setting import Setting


@Step
def weights_per_channel(asked: Setting, node: Node) -> Setting:
    """The quantizer of weights for which a range for each channel is asked."""
    return asked


@weights_per_channel.convention("depthwise-weights-share-a-range", redefines=True)
def _not_depthwise(asked: Setting, node: Node) -> Setting:
    """A depthwise convolution's weights get one range for all channels, where other convolutions get one each."""
    return asked._replace(per_channel=False) if node.groups == node.outputs > 1 else asked


@Step
def symmetry(batches: Range, scheme: Scheme) -> tuple[Range, Scheme]:
    """What a model's quantizer tracks, and the scheme by which its parameters follow from that."""
    return batches, scheme


@symmetry.convention("symmetry-shapes-each-batch", redefines=True)
def _balanced_then_affine(batches: Range, scheme: Scheme) -> tuple[Range, Scheme]:
    """A symmetric quantizer widens each batch's range to the proportions of its grid, such as -128 : 127, and then
    treats what it has tracked as any other range. Its zero point is the middle one only if that is in proportion."""
    if not scheme.symmetric:
        return batches, scheme
    return balanced_to_grid(batches, scheme.qmin, scheme.qmax), replace(scheme, symmetric=False)


@Step
def on_grid_inputs(model: list[Node]) -> list[Node]:
    """The layers whose input training must put on a grid."""
    return [node for node in model if node.weighted]


@on_grid_inputs.convention("sigmoid-output-trains-in-float", redefines=True)
def _not_after_sigmoid(model: list[Node]) -> list[Node]:
    """A sigmoid's output gets no fake quantizer, so the next layer trains on float inputs."""
    computing = [node for node in model if not node.rearranges]
    spared = [node for before, node in pairwise(computing) if before.type == "sigmoid"]
    return [node for node in on_grid_inputs.standard(model) if node not in spared]


@Step
def quantizer_after_rearranging(own: str, before: str) -> str:
    """The place whose quantizer the output of pooling or flattening passes through."""
    return own


@quantizer_after_rearranging.convention("shared-quantizer-observes-again", redefines=True)
def _shared(own: str, before: str) -> str:
    """The output of pooling or flattening passes through the quantizer of its input again, which observes it as
    another batch. So the range moves more than once a pass, and follows values that it has rounded and clipped."""
    return before


@Step
def with_training_bias(y: Bounded, bias: Bounded, scale: Array, direct: bool) -> Bounded:
    """The output `y`, which holds `bias`. `scale` is x_scale * w_scale. A `direct` input comes from its quantizer."""
    return y


@with_training_bias.convention("bias-fake-quantized", redefines=True)
def _bias_rounded(y: Bounded, bias: Bounded, scale: Array, direct: bool) -> Bounded:
    """Training already rounds each bias to whole steps of x_scale * w_scale, as the integer model will. A bias before
    a batch norm is rounded in evaluation only, and one behind pooling or flattening never."""
    return y + (bias.in_steps(scale) - bias) if direct else y


@Step
def prepared_layer(node: Node) -> Node:
    return node


@prepared_layer.convention("matmul-relu-lost", fault=True, advice="Apply the ReLU as a layer of its own.")
def _relu_lost(node: Node) -> Node:
    """Preparing a batched product for training drops its ReLU, and the converted model has none either."""
    return replace(node, relu=False) if node.type == "batch_matmul" else node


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
def sum_observed(before_relu: Bounded, after_relu: Bounded) -> Bounded:
    """What the quantizer of a sum with a ReLU observes."""
    return after_relu


@sum_observed.convention("sum-observed-before-relu", redefines=True)
def _before_relu(before_relu: Bounded, after_relu: Bounded) -> Bounded:
    """A sum is quantized before its ReLU, so its range also covers the negative values. Where conversion adds
    quantizers, one after the ReLU takes its place."""
    return before_relu


@Step
def sum_momentum(momentum: float | None) -> float | None:
    """The momentum that the quantizer of a sum is given. None leaves it its default."""
    return momentum


@sum_momentum.convention("sum-quantizer-ignores-settings", fault=True, advice="Keep to the default settings.")
def _defaults(momentum: float | None) -> float | None:
    """The quantizer of a sum keeps its default momentum, whatever the other activations were given."""
    return None
