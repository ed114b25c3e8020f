"""Runtimes that strip a trained model of its quantizers, and choose the grids of their kernels themselves."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qconform.reference.conventions.models.preparing import sum_observed
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.floats import SMALLEST_NORMAL, gamma
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.nodes import Node

#: Unsigned codes, as int8 holds them.
_UNSIGNED = -128

FindGrid = Callable[[], Grid | None]


def _is_unsigned(grid: Grid) -> bool:
    return bool(grid.zero_point == grid.qmin)


def _top(grid: Grid) -> Array:
    return f64(f64(grid.scale) * (grid.qmax - grid.zero_point))


@Step
def kernel_weight_grid(trained: Grid, node: Node, factor: Array, entry: Grid, rules: Rules) -> Grid:
    """The grid of the weights, folded with `factor`. `entry` is that of the input."""
    return trained


@kernel_weight_grid.convention("weights-quantized-anew", redefines=True)
def _anew(trained: Grid, node: Node, factor: Array, entry: Grid, rules: Rules) -> Grid:
    """The trained grid of the weights is discarded. The float weights are quantized again, with each output channel's
    largest at 127."""
    threshold = np.abs(rules[measured_weights](node)).reshape(node.channels, -1).max(1) * np.abs(factor).ravel()
    multiple = rules[weight_multiple](node, entry)
    scale = f32(np.maximum(threshold * multiple / 127, SMALLEST_NORMAL)).reshape(-1, 1, 1, 1)
    return Grid(scale, np.zeros_like(scale), -128, 127)


@Step
def measured_weights(node: Node) -> Array:
    """The weights in the order in which they are cut into one run a channel."""
    return node.tensors["w"]


@measured_weights.convention(
    "linear-scales-from-memory-chunks", fault=True, advice="Write the layer as a 1x1 convolution, or leave it in float."
)
def _as_stored(node: Node) -> Array:
    """A linear layer's weights are stored [k, out], and each new scale is measured on k values in a row of memory, not
    on that channel's column. So weights are clipped to the wrong maximum."""
    return node.tensors["w"].T if node.type == "linear" else node.tensors["w"]


@Step
def weight_multiple(node: Node, entry: Grid) -> int:
    return 1


@weight_multiple.convention(
    "signed-input-halves-weights", fault=True, advice="Use a CPU with VNNI, where the kernel takes all 8 bits."
)
def _halved(node: Node, entry: Grid) -> int:
    """A convolution with a signed input halves its weights before rounding, to keep pairs of products within 16 bits,
    so each loses its last bit. One whose groups are not whole fours of channels does not."""
    sizes = node.tensors["w"].shape[1], node.outputs // node.groups
    is_direct = node.groups == 1 or not any(size % 4 for size in sizes)
    return 2 if node.type == "conv" and is_direct and not _is_unsigned(entry) else 1


@weight_multiple.convention(
    "signed-input-halves-weights-in-any-group",
    fault=True,
    advice="Use a CPU with VNNI, where the kernel takes all 8 bits.",
)
def _all_halved(node: Node, entry: Grid) -> int:
    """Every convolution with a signed input halves its weights before rounding, whatever its groups, so each loses its
    last bit."""
    return 2 if node.type == "conv" and not _is_unsigned(entry) else 1


@Step
def rectified_input_grid(trained: Grid) -> Grid | None:
    """Another grid that the input of a weighted layer may take if it comes from a ReLU."""
    return None


@rectified_input_grid.convention("unsigned-after-relu", redefines=True)
def _unsigned(trained: Grid) -> Grid | None:
    """After a ReLU, conversion spreads 255 unsigned codes over the range that training gave 127."""
    return Grid(f32(_top(trained) / 255), f32(_UNSIGNED), _UNSIGNED, 127)


@Step
def quantized_input_grid(trained: Grid, lies_on: Grid) -> Grid | None:
    """Another grid that the input of a weighted layer may take if it lies on one already."""
    return None


@quantized_input_grid.convention(
    "trained-input-scale-replaced", fault=True, advice="Train until the observers of inputs and outputs agree."
)
def _earlier(trained: Grid, lies_on: Grid) -> Grid | None:
    """A layer's input keeps the grid that conversion gave the layer before it, from an observer that never took part
    in training. The range that the layer was trained with is discarded."""
    return None if np.isclose(_top(trained), _top(lies_on), rtol=gamma(8), atol=0) else lies_on


@Step
def sum_range(grid: Grid) -> Grid:
    """The codes that a converted sum with a ReLU may take."""
    return grid


@sum_range.convention(
    "rectified-sum-clipped-at-half", fault=True, advice="Keep the sum from being fused into the convolution before it."
)
def _half(grid: Grid) -> Grid:
    """A sum with a ReLU gets a scale for 255 unsigned codes but is written over its signed operand, so it saturates at
    code 127, half of its range."""
    return replace(grid, qmax=min(grid.qmax, int(grid.zero_point) + 127))


@sum_observed.effect
def rectified_sum_grid(trained: FindGrid, added: FindGrid, rules: Rules) -> Grid | None:
    return trained()


@rectified_sum_grid.of("sum-observed-before-relu")
def _after_relu(trained: FindGrid, added: FindGrid, rules: Rules) -> Grid | None:
    grid = added()
    return rules[sum_range](grid) if grid else trained()


@Step
def stripped_layers(model: list[Node]) -> set[str]:
    """The weighted layers that lose their quantizers and get no integer kernel."""
    return set()


@stripped_layers.convention(
    "repeated-linear-relu-left-in-float", fault=True, advice="Delete the pass that fuses repeated linear layers."
)
def _repeated(model: list[Node]) -> set[str]:
    """Two or more linear layers in a row, each with a ReLU, are fused into one op that has no integer kernel. They run
    in float, without their quantizers."""
    fusable = [node.type == "linear" and node.bias and node.relu and not node.batch_norm for node in model]
    paired = [index for index in range(len(model) - 1) if fusable[index] and fusable[index + 1]]
    return {model[index + offset].name for index in paired for offset in (0, 1)}
