"""The places in the ops where a formula can stand in for the definition, and the variables that it has there."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qconform.reference.conventions.codes.division import Divider
from qconform.reference.conventions.codes.encoding import grid_in_use, quantizer, real_value, subnormals
from qconform.reference.conventions.kernels.floating import clamped
from qconform.reference.conventions.kernels.rescaling import rescaling
from qconform.reference.conventions.unweighted.averaging import Mean, averaging
from qconform.reference.conventions.unweighted.binary import addition, multiplication
from qconform.reference.conventions.weighted.accumulation import in_accumulator
from qconform.reference.conventions.weighted.bias import float_bias_in_use
from qconform.reference.conventions.weighted.layer import fused_relu, summed, weighted_kernel
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.expressions import Terms
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.layer import Layer
from qconform.reference.tensors.kernels.loops import Loop
from qconform.reference.tensors.kernels.operands import Operand

#: A sum in floats is followed term by term, which is done for so many terms and products at most.
_MOST_TERMS = 5000
_MOST_PRODUCTS = 1 << 25

#: The loops that a kernel may run over a tensor: the names of the place in each, and of its length.
LOOPS = {
    "element": "elements",
    "column": "columns",
    "channel": "channels",
    "pixel": "pixels",
    "nhwc_element": "elements",
}
VARIABLES = {
    "acc": "acc is the integer sum with the zero points taken off, and any integer bias in it",
    "dot": "dot is the sum of (x - zx) * (w - zw)",
    "wsum": "wsum is the sum of an output's w - zw",
    "w": "w has its zero point taken off",
    "fbias": "fbias is the float bias",
    "n": "n is the number of elements in the window",
    "nhwc_element": "nhwc_element counts in NHWC order",
    **dict.fromkeys(["x", "a", "b", "bias", "qmin", "qmax", "sx", "sw", "sa", "sb", "sy", "zx", "za", "zb", "zy"], ""),
    **dict.fromkeys([*list(LOOPS)[:-1], *LOOPS.values()], ""),
}


@dataclass(frozen=True, eq=False)
class Problem:
    """What a formula is applied to. All values broadcast to `shape`."""

    shape: tuple[int, ...]
    values: dict[str, Array]
    #: Takes the formula's result the rest of the way, which for codes is the clamp.
    finish: Callable[[Array], Array]
    terms: Terms | None = None
    term_count: int = 0

    def places(self) -> dict[str, Array]:
        """The variables of `LOOPS`."""
        shape = self.shape or (1,)
        element = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        is_image = len(shape) == 4
        channels, pixels = (shape[1], shape[2] * shape[3]) if is_image else (shape[-1], 1)
        channel, pixel = element // max(pixels, 1) % max(channels, 1), element % max(pixels, 1)
        places = {
            "element": element,
            "column": element % max(shape[-1], 1),
            "channel": channel,
            "pixel": pixel,
            "nhwc_element": element - channel * pixels - pixel + pixel * channels + channel,
        }
        lengths = {"elements": element.size, "columns": shape[-1], "channels": channels, "pixels": pixels}
        return {name: place.reshape(self.shape) for name, place in places.items()} | {
            name: f64(length) for name, length in lengths.items()
        }


def _onto(grid: Grid, rules: Rules, terms: Terms | None = None, **values: Any) -> Problem:
    values |= {"sy": grid.scale, "zy": grid.zero_point, "qmin": grid.qmin, "qmax": grid.qmax}
    arrays = {name: np.asarray(value) for name, value in values.items()}
    shape = np.broadcast_shapes(*(value.shape for value in arrays.values()))
    return Problem(shape, arrays, lambda codes: clamped(codes, grid, rules), terms)


def _layer(layer: Layer, bias: Array | None, grid: Grid, relu: bool, rules: Rules) -> Problem:
    products = summed(layer, None, rules)
    if bias is not None and bias.dtype.kind == "f":
        bias = rules[float_bias_in_use](bias, f32(products.scale), rules)
    if bias is not None and bias.dtype.kind == "f":
        biases = {"fbias": bias}
    else:
        whole = f64(0 if bias is None else bias)
        biases = {"bias": whole, "acc": in_accumulator(products.sums + whole, rules)}
    wsum = layer.weight_sums
    count = layer.w.size // wsum.size
    affordable = count <= _MOST_TERMS and count * products.sums.size <= _MOST_PRODUCTS
    problem = _onto(
        grid,
        rules,
        terms_of(layer) if affordable and products.sums.shape == layer.sums.shape else None,
        dot=products.sums,
        wsum=wsum[..., None, :] if layer.geometry is None else layer.per_output(wsum),
        sx=products.a_scale,
        sw=products.b_scale,
        zx=layer.x_zero_point,
        **biases,
    )
    rectified = rules[fused_relu](grid) if relu else grid
    return replace(problem, finish=lambda codes: clamped(codes, rectified, rules), term_count=count)


def terms_of(layer: Layer) -> Terms:
    """The stored `x` and the centred `w` of each term of the layer's sums."""

    def terms(channels_innermost: bool) -> Iterator[dict[str, Array]]:
        patches, filters = layer.terms(layer.x, layer.x_zero_point)
        split = np.broadcast_shapes(patches.shape[:-3], filters.shape[:-3])
        down, across, channels = filters.shape[-3:]
        places = list(np.ndindex(down, across, channels))
        for place in places if channels_innermost else sorted(places, key=lambda place: place[2]):
            x, w = (np.broadcast_to(f64(part[(..., *place)]), split) for part in (patches, filters))
            shape = layer.sums.shape
            yield {"x": x.reshape(shape), "w": w.reshape(shape) - layer.per_output(layer.w_zero_point)}

    return terms


def _pair(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Problem:
    return _onto(grid, rules, a=a.codes, sa=a.scale, za=a.zero_point, b=b.codes, sb=b.scale, zb=b.zero_point)


def _mean(mean: Mean, grid: Grid, rules: Rules) -> Problem:
    return _onto(grid, rules, acc=mean.sums, n=mean.counts, sx=mean.scale, zx=mean.zero_point)


def _rescale(x: Operand, grid: Grid, loop: Loop, rules: Rules) -> Problem:
    return _onto(grid, rules, x=x.codes, sx=x.scale, zx=x.zero_point)


def _quantize(x: Array, grid: Grid, rules: Rules, divide: Divider) -> Problem:
    return replace(_onto(grid_in_use(grid, rules), rules, x=rules[subnormals](x)), finish=f32)


def _dequantize(codes: Array, grid: Grid, rules: Rules) -> Problem:
    values = {"x": codes, "sx": grid.scale, "zx": grid.zero_point, "qmin": f64(grid.qmin), "qmax": f64(grid.qmax)}
    return Problem(np.broadcast_shapes(*map(np.shape, values.values())), values, f32)


@dataclass(frozen=True, eq=False)
class Site:
    name: str
    step: Step[Any]
    #: Takes the arguments of the step.
    problem: Callable[..., Problem]
    computes: str


SITES = {
    site.name: site
    for site in (
        Site("layer", weighted_kernel, _layer, "each output code of a layer with weights"),
        Site("add", addition, _pair, "the code of a sum, or of a difference with b and zb negated,"),
        Site("mul", multiplication, _pair, "the code of a product"),
        Site("mean", averaging, _mean, "the code of a mean"),
        Site("rescale", rescaling, _rescale, "a code on another grid"),
        Site("quantize", quantizer, _quantize, "the code of a real x"),
        Site("dequantize", real_value, _dequantize, "the real value of a code"),
    )
}
