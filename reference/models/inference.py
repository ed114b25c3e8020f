"""A converted model: batch norms folded, and weighted layers run on codes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from qconform.reference.blocks.folded_layer import per_filter
from qconform.reference.conventions.codes.rounding import tie_rule
from qconform.reference.conventions.kernels.requantization import requantization
from qconform.reference.conventions.models import regridding
from qconform.reference.conventions.models.converting import (
    bias_overflow,
    converted_prelu,
    converted_range,
    flattened_order,
    grid_before_addition,
    integer_layers,
    integer_layers_with_one_range,
    kernel_input_grid,
    unreported_bias,
)
from qconform.reference.conventions.models.preparing import prepared_layer
from qconform.reference.conventions.weighted import accumulation
from qconform.reference.conventions.weighted.bias import float_bias_in_use
from qconform.reference.conventions.weighted.layer import inner_tail, output_codes, summed
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, flag
from qconform.reference.core.rules import Rules
from qconform.reference.models.added_grids import added_grid
from qconform.reference.models.description import INPUT
from qconform.reference.models.layers import activated, slope_of, unweighted
from qconform.reference.models.quantizer import on_grid, usable_grid
from qconform.reference.models.record import Record
from qconform.reference.models.simulation import Trained, folding
from qconform.reference.numerics.bounded import Bounded, sum_of_products
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.convolution import convolve
from qconform.reference.tensors.kernels.layer import Layer
from qconform.reference.tensors.nodes import Node

#: A value within float error of a tie may fall either way here, which leaves only these steps of a kernel to tell.
_SUMMING = (
    accumulation.weights_in_use,
    accumulation.weight_scales_in_use,
    accumulation.accumulation,
    accumulation.accumulator_width,
)
_FIXED_POINT = (requantization, tie_rule, inner_tail)
#: The scales' product and ratio, the bias, and the sum's way to a float and back.
_REQUANTIZATION = 8
#: Integer kernels add with multipliers of 20 bits or more, which is 16 float32 roundings an operand.
_ADDITION = 32
_INT32 = 2**31 - 1


class Inference:
    """With `in_floats`, the bounds also admit a runtime that dequantizes and sums in float32."""

    def __init__(self, model: list[Node], trained: Trained, record: Record, rules: Rules, in_floats: bool) -> None:
        self._model, self._trained, self._record, self._rules = model, trained, record, rules
        self._in_floats, self._stripped = in_floats, rules[regridding.stripped_layers](model)
        if self._stripped:
            kept = {name: grid for name, grid in trained.grids.items() if name.split(".")[0] not in self._stripped}
            self._trained = replace(trained, grids=kept)

    def run(self, batch: Array) -> Bounded:
        x, grid = self._leave(INPUT, Bounded.exact(batch), self._grid(f"{INPUT}.y"))
        values, rectified = {INPUT: (x, grid)}, False
        for node, following in zip(self._model, [*self._model[1:], None], strict=True):
            codes, incoming = None, grid
            if node.weighted:
                is_integer = self._on_integers(node) and node.name not in self._stripped
                self._record.state(f"{node.name}.integer", flag(is_integer))
                if entry := self._input_grid(f"{node.name}.x", grid, rectified):
                    x, incoming = on_grid(x, entry)[0], entry
            grid, rectified = self._output_grid(node, incoming), node.relu or (rectified and node.rearranges)
            if node.type == "conv" and following and following.type == "add" and not node.relu:
                grid = self._rules[grid_before_addition](grid)
            if node.type == "flatten" and x.value.ndim == 4:
                x = x.moved(self._rules[flattened_order])
            node = self._rules[prepared_layer](node)
            if node.weighted:
                x, codes = self._weighted(node, x, incoming, grid)
            elif node.type == "prelu":
                x = self._rules[converted_prelu](x, slope_of(node))
            else:
                skip, skip_grid = values.get(node.skip, (None, None))
                x = unweighted(node, x, skip)
                if incoming and skip_grid:
                    x = x.rounded(_ADDITION, f64(sum(item.steps * item.scale for item in (incoming, skip_grid))))
            x, grid = self._leave(node.name, activated(node, x), grid, codes)
            values[node.name] = x, grid = x, grid or (incoming if node.rearranges else None)
        return x

    def _on_integers(self, node: Node) -> bool:
        setting, layers = self._trained.settings.get(f"{node.name}.w"), self._rules[integer_layers]([node])
        if layers and setting is not None and not setting.per_channel:
            layers = self._rules[integer_layers_with_one_range](layers)
        return node in layers

    def _leave(
        self, name: str, y: Bounded, grid: Grid | None, codes: Array | None = None
    ) -> tuple[Bounded, Grid | None]:
        if grid is None:
            return y if name == INPUT else self._record.follow(f"{name}.y", y), None
        y, expected = on_grid(y, grid, codes)
        return self._record.follow(f"{name}.y", y, replace(expected, optional=name == INPUT)), grid

    def _input_grid(self, name: str, lies_on: Grid | None, rectified: bool) -> Grid | None:
        """The trained grid, unless a convention offers another and the target has taken that one."""
        trained, scale = self._trained.grids.get(name), self._record.reported(f"{name}_scale")
        if trained is not None and scale is not None:
            offers = (
                self._rules[regridding.rectified_input_grid](trained) if rectified else None,
                lies_on and self._rules[regridding.quantized_input_grid](trained, lies_on),
            )
            for offer in filter(None, offers):
                due = Bounded.exact(offer.scale).rounded(6)
                if (np.abs(scale - due.value) <= due.error).all():
                    self._record.add(f"{name}_scale", due.expected("the scale offered, to 6 float32 roundings"))
                    self._record.add(f"{name}_zero_point", Expected.exact(offer.zero_point.astype(np.int32)))
                    return replace(offer, scale=f32(scale).reshape(()))
        return self._grid(name, lies_on=lies_on)

    def _output_grid(self, node: Node, incoming: Grid | None) -> Grid | None:
        name = f"{node.name}.y"
        trained = partial(self._grid, name, lies_on=incoming)
        if node.skip and node.relu:
            return regridding.rectified_sum_grid.under(self._rules)(
                trained, partial(self._added_grid, name), self._rules
            )
        return trained()

    def _grid(self, name: str, factor: Bounded | None = None, lies_on: Grid | None = None) -> Grid | None:
        """The converted grid of a quantizer. It is due to be the trained one, times a folded batch norm's `factor`."""
        grid, setting = self._trained.grids.get(name), self._trained.settings.get(name)
        if grid is None or setting is None:
            if self._record.alone and lies_on is not None:
                self._record.restate(name, lies_on)
            return None if name.endswith(".w") else self._added_grid(name)
        shape = (-1,) if grid.scale.ndim else ()
        scale = Bounded.exact(grid.scale.reshape(shape)).rounded(6)
        if factor is not None:
            scale = scale * factor.moved(lambda values: np.abs(values).ravel())
        due = {
            "scale": replace(scale.expected("the trained scale, to 6 float32 roundings"), optional=True),
            "zero_point": Expected.exact(grid.zero_point.reshape(shape).astype(np.int32), optional=True),
        } | self._trained.reported.get(name, {})
        grid = usable_grid(setting, due, *(self._record.add(f"{name}_{part}", item) for part, item in due.items()))
        return grid if name.endswith(".w") else self._rules[converted_range](grid)

    def _added_grid(self, name: str) -> Grid | None:
        is_reported = self._record.reported(f"{name}_scale") is not None
        return self._rules[added_grid](name, self._trained, self._record, self._rules) if is_reported else None

    def _weights(self, node: Node, factor: Bounded, entry: Grid | None) -> tuple[Bounded, Grid | None]:
        """The folded, quantized weights. Where training quantized the raw ones, their codes stay."""
        name, w = f"{node.name}.w", Bounded.exact(node.as_filters(node.tensors["w"]))
        grid = self._grid(name, None if self._trained.folded else factor)
        if grid is None:
            return w * per_filter(factor), None
        if entry is not None and not self._in_floats and self._record.reported(f"{name}_scale") is None:
            grid = self._rules[regridding.kernel_weight_grid](grid, node, factor.value, entry, self._rules)
        return self._record.follow_weights(node, *on_grid(w * per_filter(factor), grid)), grid

    def _bias(self, node: Node, bias: Bounded, scale: Array) -> Bounded:
        """The bias as a real value. A model may store it in whole steps, which moves it by up to half of one."""
        rules = self._rules
        on_integers = self._on_integers(node)
        largest, clipped = _INT32 * scale, False
        if on_integers and (np.abs(bias.value) > largest).any():
            bias = replace(bias, value=rules[bias_overflow](bias.value, largest))
            clipped = bool((np.abs(bias.value) <= largest).all())
        basis = "float32 roundings in folding, and half a step of x_scale * w_scale for an integer bias"
        stored = Expected.within(
            f32(bias.value.ravel()), (bias.rounded(4).error + scale / 2).ravel(), basis, optional=True
        )
        reported = self._record.add(f"{node.name}.bias", stored)
        if reported is not None and np.isfinite(reported).all():
            bias = Bounded.exact(reported[:, None, None])
        if clipped:  # only a bias in whole steps has such a limit
            return replace(bias, value=np.clip(bias.value, -largest, largest)).in_steps(scale)
        rounded = (
            self._trained.integer_bias or rules[float_bias_in_use](f32(bias.value), f32(scale), rules).dtype.kind == "i"
        )
        used = bias.in_steps(scale) if on_integers and rounded else bias
        return rules[unreported_bias](used, bias, scale) if on_integers and reported is None else used

    def _weighted(self, node: Node, x: Bounded, entry: Grid | None, grid: Grid | None) -> tuple[Bounded, Array | None]:
        """The real values before the ReLU and, if there is an output grid, the kernel's codes on it."""
        factor, bias = folding(node, self._trained.statistics.get(node.name))
        x, (w, w_grid) = x.moved(node.as_images), self._weights(node, factor, entry)
        terms = w.value[0].size if self._in_floats or not (entry and w_grid) else 0
        if entry and w_grid and self._in_floats and node.type == "conv" and grid is None:
            entry = self._rules[kernel_input_grid](entry)
        products = sum_of_products(lambda x, w: convolve(x, w, node.geometry), x, w, terms + _REQUANTIZATION)
        if entry is None or w_grid is None:
            return (products + bias).rounded(terms, bias.magnitude).moved(node.from_images), None

        scale = f64(entry.scale) * f64(w_grid.scale[..., 0])
        bias = self._bias(node, bias, scale)
        layer = _on_codes(node, x.value, entry, w.value, w_grid)
        steps = np.rint(bias.value / scale)
        is_whole = np.allclose(steps * scale, bias.value, rtol=1e-12, atol=0) and np.abs(steps).max() <= _INT32
        operand = layer.per_output((steps.astype(np.int32) if is_whole else bias.value).ravel())
        rules = _kernel_rules(node, is_whole, self._rules)
        sums = summed(layer, operand, rules)
        error = (products + bias).rounded(terms + _REQUANTIZATION, bias.magnitude).error
        y = Bounded(f64(sums.total * sums.scale).reshape(error.shape), error).moved(node.from_images)
        if node.batch_norm and (unfolded := self._added_grid(f"{node.name}.z")):
            return self._before_norm(node, y, factor, unfolded), None
        if grid is None:
            return y, None
        return y, node.from_images(f64(output_codes(layer, operand, grid, node.relu, rules)))

    def _before_norm(self, node: Node, y: Bounded, factor: Bounded, grid: Grid) -> Bounded:
        """The output, had it been quantized before the batch norm."""
        mean, beta = self._trained.statistics[node.name].mean, Bounded.exact(node.per_channel("beta"))
        z = on_grid((y.moved(node.as_images) - beta) / factor + mean, grid)[0]
        return ((z - mean) * factor + beta).moved(node.from_images)


def _kernel_rules(node: Node, whole_bias: bool, rules: Rules) -> Rules:
    """Fixed-point arithmetic needs a whole bias."""
    rules = rules.only(_SUMMING + _FIXED_POINT if whole_bias else _SUMMING)
    return accumulation.linear_as_filter.under(rules)(rules) if node.type == "linear" else rules


def _on_codes(node: Node, x: Array, x_grid: Grid, w: Array, w_grid: Grid) -> Layer:
    def codes(values: Array, grid: Grid) -> Array:
        stored = np.clip(np.nan_to_num(np.rint(values / grid.scale)) + grid.zero_point, grid.qmin, grid.qmax)
        return np.asarray(stored, np.int8 if grid.qmin < 0 else np.uint8)

    x, w, geometry = codes(x, x_grid), codes(w, w_grid), None if node.type == "linear" else node.geometry
    if geometry is None:
        x, w = x[:, :, 0, 0], w[:, :, 0, 0]
    return Layer(x, x_grid.scale, int(x_grid.zero_point), w, w_grid.scale.ravel(), w_grid.zero_point.ravel(), geometry)
