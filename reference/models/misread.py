"""A saved model as it runs when the loader takes its dequantizing ops for quantizing ones."""

from dataclasses import replace

import numpy as np

from qconform.reference.blocks.convolution_gradients import Convolution
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.expected import Expected
from qconform.reference.core.rules import Step
from qconform.reference.models.description import INPUT
from qconform.reference.models.layers import activated, unweighted
from qconform.reference.models.quantizer import on_grid
from qconform.reference.models.simulation import Trained, folding
from qconform.reference.numerics.bounded import Bounded
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.nodes import Node


@Step
def loaded_output(saved: Expected, model: list[Node], trained: Trained, batch: Array) -> Expected:
    """The output of a model that is saved with a quantizing and a dequantizing op for each quantizer."""
    return saved


@loaded_output.convention("dequantize-runs-as-quantize", fault=True, advice="Keep to the model before saving.")
def _quantized_twice(saved: Expected, model: list[Node], trained: Trained, batch: Array) -> Expected:
    """In the loaded model each dequantizing op quantizes once more, so the layers get codes in place of real values,
    nearly all of them saturated."""

    def through(place: str, values: Bounded) -> Bounded:
        grid = trained.grids.get(place)
        return values if grid is None else _codes(_codes(values, grid), grid)

    values = {INPUT: (x := through(f"{INPUT}.y", Bounded.exact(batch)))}
    for node in model:
        if node.weighted:
            w = through(f"{node.name}.w", Bounded.exact(node.as_filters(node.tensors["w"])))
            sums = Convolution(through(f"{node.name}.x", x).moved(node.as_images), node.geometry).forward(w)
            factor, bias = folding(node, trained.statistics.get(node.name))
            x = ((sums * factor).rounded(4) + bias).moved(node.from_images)
        else:
            x = unweighted(node, x, values.get(node.skip))
        values[node.name] = x = through(f"{node.name}.y", activated(node, x))
    return x.expected("float32 roundings")


def _codes(values: Bounded, grid: Grid) -> Bounded:
    real, scale = on_grid(values, replace(grid, zero_point=0 * grid.zero_point))[0], f64(grid.scale)
    return Bounded(np.rint(real.value / scale), np.rint(real.error / scale))
