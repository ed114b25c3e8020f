"""A model in floats, with or without fake quantization: some batches in training mode, then one in evaluation."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from qconform.reference.blocks.batch_norm import Statistics
from qconform.reference.blocks.convolution_gradients import Convolution
from qconform.reference.blocks.folded_layer import FoldedLayer
from qconform.reference.blocks.weight_quantizer import Quantized
from qconform.reference.conventions.models.preparing import (
    float_matmul_bias,
    on_grid_inputs,
    prepared_layer,
    quantizer_after_rearranging,
    sum_momentum,
    sum_observed,
    with_training_bias,
)
from qconform.reference.conventions.training.folding import training_factor
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.expected import Expected, Outputs, flag
from qconform.reference.core.rules import Rules
from qconform.reference.models.description import EPS, INPUT, MOMENTUM
from qconform.reference.models.free_grids import Ranges, float_passes
from qconform.reference.models.layers import activated, unweighted
from qconform.reference.models.quantizer import Quantizer, Wishes
from qconform.reference.models.record import Record
from qconform.reference.numerics.bounded import Bounded
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.nodes import Node
from qconform.reference.tensors.setting import Setting


@dataclass
class Trained:
    """What conversion and export start from."""

    #: The batch norms were folded into the weights before these were quantized.
    folded: bool
    #: By layer.
    statistics: dict[str, Statistics] = field(default_factory=dict)
    #: By quantizer, such as `conv.w`.
    settings: dict[str, Setting] = field(default_factory=dict)
    grids: dict[str, Grid] = field(default_factory=dict)
    #: The parameters that conversion takes, where they are not those of `grids`.
    reported: dict[str, Outputs] = field(default_factory=dict)
    #: It already holds each bias in whole steps.
    integer_bias: bool = False
    #: What each place for a quantizer got in training. Few conversions need it, so it is worked out on demand.
    ranges: Callable[[], Ranges] = dict


def folding(node: Node, running: Statistics | None) -> tuple[Bounded, Bounded]:
    """The factor of each channel and the bias, as [channels, 1, 1], of the layer with its batch norm folded in."""
    bias = Bounded.exact(node.per_channel("bias"))
    if running is None:
        return Bounded.exact(np.ones_like(bias.value)), bias
    gamma, beta = (Bounded.exact(node.per_channel(name)) for name in ("gamma", "beta"))
    factor = gamma * running.inverse_deviation(EPS)
    return factor, (running.centre(bias) * factor + beta).rounded(1, beta.magnitude)


class Simulation:
    """Without `wishes`, fake quantization is off. A model that is not `prepared` is the plain float one."""

    def __init__(
        self, model: list[Node], record: Record, rules: Rules, wishes: Wishes | None = None, prepared: bool = True
    ) -> None:
        self._model, self._record, self._rules, self._wishes, self._prepared = model, record, rules, wishes, prepared
        self._quantizers: dict[str, Quantizer] = {}
        self._training = True
        self._statistics = {
            node.name: Statistics(*(Bounded.exact(node.per_channel(part)) for part in ("running_mean", "running_var")))
            for node in model
            if node.batch_norm
        }

    def run(self, batches: Array) -> Trained:
        for index, batch in enumerate(batches):
            self._training = index < len(batches) - 1
            self._forward(Bounded.exact(batch))
        quantizers = self._quantizers.items()
        grids, passes = {name: item.grid for name, item in quantizers}, [(batch, True) for batch in batches[:-1]]
        factors = (folding(node, self._statistics[node.name])[0] for node in self._model if node.batch_norm)
        return Trained(
            all(self._rules[training_factor](factor) is not None for factor in factors),
            self._statistics,
            {name: quantizer.setting for name, quantizer in quantizers},
            grids,
            {name: due for name, quantizer in quantizers if (due := quantizer.for_conversion())},
            ranges=functools.cache(lambda: float_passes(self._model, passes, grids)[0]),
        )

    def _forward(self, x: Bounded) -> None:
        x, grid = self._leave(INPUT, x, None, always=False)
        values, needing_grid, previous = {INPUT: x}, self._rules[on_grid_inputs](self._model), INPUT
        for node in self._model:
            if node.weighted:
                x = self._weighted(node, *self._enter(node, x, grid, node in needing_grid))
            else:
                x = unweighted(node, x, values.get(node.skip))
            before_relu, x = x, activated(self._rules[prepared_layer](node) if self._prepared else node, x)
            seen = self._rules[sum_observed](before_relu, x) if node.skip and node.relu else x
            if node.rearranges:
                self._share(f"{previous}.y", f"{node.name}.y")
            x, grid = self._leave(node.name, x, grid if node.rearranges else None, always=True, seen=seen)
            values[node.name], previous = x, node.name

    def _share(self, source: str, name: str) -> None:
        is_new = name not in self._quantizers and self._record.reported(f"{name}_scheme") is not None
        if is_new and source in self._quantizers:
            owner = self._quantizers.get(self._rules[quantizer_after_rearranging](name, source))
            self._quantizers |= {name: owner.shared(name)} if owner else {}

    def _quantizer(self, name: str, needed: bool, weights: Node | None = None) -> Quantizer | None:
        """The target's quantizer at this place. Where it has none and one is `needed`, the reference has its own."""
        if self._wishes is not None and name not in self._quantizers:
            numbers = self._record.reported(f"{name}_scheme")
            if numbers is not None or needed:
                chosen = None if numbers is None else Setting.read(numbers, self._wishes.bits)
                if any(node.skip and name == f"{node.name}.y" for node in self._model):
                    momentum = self._rules[sum_momentum](self._wishes.momentum)
                    setting = replace(self._wishes, momentum=momentum).of_activations(chosen)
                elif weights is None:
                    setting = self._wishes.of_activations(chosen)
                else:
                    setting = self._wishes.of_weights(chosen, weights, self._rules)
                channels = weights.channels if weights else 0
                self._quantizers[name] = Quantizer(name, setting, self._record, self._rules, channels)
        return self._quantizers.get(name)

    def _enter(self, node: Node, x: Bounded, grid: Grid | None, needs_grid: bool) -> tuple[Bounded, Grid | None]:
        """A weighted layer must get its input on a grid, from the layer before it or from a quantizer of its own."""
        if self._wishes is not None:
            self._record.state(f"{node.name}.quantized", flag(True))
        if quantizer := self._quantizer(f"{node.name}.x", needed=needs_grid and grid is None):
            return quantizer(x, self._training)[0], quantizer.grid
        if self._record.alone and grid is not None:
            self._restate(f"{node.name}.x", grid)
        return x, grid

    def _restate(self, name: str, grid: Grid) -> None:
        assert self._wishes is not None
        self._record.state(f"{name}_scheme", Expected.exact(f64(self._wishes.of_activations(None)), optional=True))
        self._record.restate(name, grid)

    def _leave(
        self, name: str, y: Bounded, grid: Grid | None, always: bool, seen: Bounded | None = None
    ) -> tuple[Bounded, Grid | None]:
        if quantizer := self._quantizer(f"{name}.y", needed=self._record.alone and grid is None):
            y, expected = quantizer(y, self._training, seen)
            return self._record.follow(f"{name}.y", y, replace(expected, optional=not always)), quantizer.grid
        if self._record.alone and grid is not None:
            self._restate(f"{name}.y", grid)
        return self._record.follow(f"{name}.y", y) if always else y, grid

    def _weighted(self, node: Node, x: Bounded, grid: Grid | None) -> Bounded:
        x, w = x.moved(node.as_images), Bounded.exact(node.as_filters(node.tensors["w"]))
        quantizer, running = self._quantizer(f"{node.name}.w", True, node), self._statistics.get(node.name)

        def quantize(weights: Bounded) -> Quantized:
            passes = Bounded.exact(np.ones_like(weights.value))
            if quantizer is None:
                return Quantized(weights, passes)
            weights, expected = quantizer(weights, self._training)
            return Quantized(self._record.follow_weights(node, weights, expected), passes, expected)

        bias = Bounded.exact(node.per_channel("bias"))
        if running is None:
            y = Convolution(x, node.geometry).forward(quantize(w).weights)
            if node.type == "batch_matmul":
                bias = Bounded.exact(self._rules[float_matmul_bias](node))
            y = (y + bias).rounded(w.value[0].size, bias.magnitude)
        else:
            gamma, beta = (Bounded.exact(node.per_channel(name)) for name in ("gamma", "beta"))
            layer = FoldedLayer(w, bias, gamma, beta, EPS, MOMENTUM, self._rules)
            done = layer.one_pass(
                Convolution(x, node.geometry), running, "train" if self._training else "eval", quantize
            )
            assert done.running is not None
            parts = {"running_mean": done.running.mean, "running_var": done.running.variance}
            kept = (self._record.follow(f"{node.name}.{name}", part.moved(np.ravel)) for name, part in parts.items())
            self._statistics[node.name] = Statistics(
                *(part.moved(lambda values: values[:, None, None]) for part in kept)
            )
            y, bias = done.y, folding(node, running)[1]
        direct = node is self._model[0] or not self._model[self._model.index(node) - 1].rearranges
        if quantizer and grid and not (running and self._training):
            y = self._rules[with_training_bias](y, bias, f64(grid.scale) * quantizer.grid.scale[..., 0], direct)
        return y.moved(node.from_images)
