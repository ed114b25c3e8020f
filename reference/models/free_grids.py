"""Grids that a target chooses by a method which it does not tell, held against the values that they get.

An observer's range is a weighted mean of the batches' extremes, and perhaps of a start. So it lies between the
narrowest and the widest of those. Workflows also give up a bit at will, so a free grid has one bit of room either way.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from qconform.reference.conventions.observers.tracking import Range, average_start, blend, moving_average
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.models.description import EPS, INPUT
from qconform.reference.models.layers import unweighted
from qconform.reference.numerics.bounded import Bounded
from qconform.reference.numerics.floats import SMALLEST_SUBNORMAL
from qconform.reference.tensors.grid import HIGHEST_FLOOR, Grid
from qconform.reference.tensors.kernels.convolution import convolve
from qconform.reference.tensors.nodes import Node

#: By place, such as `conv.y`: the extremes of each batch.
Ranges = dict[str, Range]
Start = Callable[[Array, float, float], tuple[Array, Array]]

#: Every way to start a moving average. Which one a target takes is the subject of `qat_parity`.
ANY_START = tuple(convention.form for convention in average_start.conventions)
_ROOM = 2
_BASIS = "the nearest that is within one bit of a range of the values which this quantizer gets"


def held(scale: Array, zero_point: Array, codes: tuple[int, int], seen: Range, bits: int | None = None) -> Outputs:
    """These very parameters, where they suit the ranges `seen`, and otherwise the nearest that do.

    With `bits`, the `codes` may be those of the type that stores a grid of so many bits, or of one fewer.

    >>> [float(held(f64(scale), f64(0), (0, 255), Range(f64([0]), f64([255])))["scale"].value) for scale in (1.5, 9)]
    [1.5, 2.0]
    """
    qmin, qmax = codes
    zero = np.clip(np.rint(np.nan_to_num(f64(zero_point))), qmin - 1, qmax)  # a narrow grid may gain its lowest code
    below, above = np.maximum(zero - qmin, 1), np.maximum(qmax - zero, 1)
    least = np.maximum(-seen.low.max(0) / below, seen.high.min(0) / above) / _ROOM
    largest = np.maximum(-seen.low, seen.high).max(0)
    far_end = np.maximum(below, above) if bits is None else 2 ** (bits - 2)
    most = np.where(largest > 0, np.maximum(_ROOM * largest / far_end, HIGHEST_FLOOR), 1)
    nearest = np.clip(np.nan_to_num(f64(scale)), np.maximum(least, SMALLEST_SUBNORMAL), most)
    due = np.where(least <= most, nearest, np.where(scale < least, least, most))  # with this zero point, none suits
    return {
        "scale": Expected.exact(f64(due), basis=_BASIS, optional=True),
        "zero_point": Expected.exact(f64(zero), optional=True),
    }


def averaged(seen: Range, momentum: float, starts: Sequence[Start] = ANY_START) -> Range:
    """The batches' ranges, and those that a moving average passes through from each of these starts."""

    def states(ends: Array, side: float) -> Array:
        averages = (moving_average(ends, *start(ends, momentum, side), blend.standard)[0] for start in starts)
        return np.concatenate([ends, *averages])

    return Range(states(seen.low, -1.0), states(seen.high, 1.0))


def float_passes(
    model: list[Node], passes: Iterable[tuple[Array, bool]], grids: Mapping[str, Grid]
) -> tuple[Ranges, Array]:
    """Run batches, each in training mode or not, with float weights and these grids for the activations.

    Return what each place for a quantizer gets, and the last output.
    """
    extremes: dict[str, list[tuple[float, float]]] = defaultdict(list)

    def through(place: str, values: Array) -> Array:
        extremes[place].append((values.min(), values.max()))
        grid = grids.get(place)
        return values if grid is None else f64(np.clip(np.rint(values / grid.scale) * grid.scale, grid.low, grid.high))

    for batch, training in passes:
        values = {INPUT: (x := through(f"{INPUT}.y", f64(batch)))}
        for node in model:
            if node.weighted:
                images, w = node.as_images(through(f"{node.name}.x", x)), node.as_filters(f64(node.tensors["w"]))
                z = convolve(images, w, node.geometry) + node.per_channel("bias")
                x = node.from_images(
                    _normalized(node, through(f"{node.name}.z", z), training) if node.batch_norm else z
                )
            else:
                if node.rearranges or node.type == "sigmoid":  # it may keep its input's grid, or take that of (0, 1)
                    extremes[f"{node.name}.y"].append((x.min(), x.max()) if node.rearranges else (0.0, 1.0))
                x = unweighted(node, Bounded.exact(x), Bounded.exact(values[node.skip]) if node.skip else None).value
            values[node.name] = x = through(f"{node.name}.y", np.maximum(x, 0) if node.relu else x)
    return {place: Range(*f64(rows).T) for place, rows in extremes.items()}, x


def _normalized(node: Node, z: Array, training: bool) -> Array:
    mean, variance = node.per_channel("running_mean"), node.per_channel("running_var")
    if training:
        mean, variance = z.mean((0, 2, 3), keepdims=True), z.var((0, 2, 3), keepdims=True)
    return f64((z - mean) / np.sqrt(variance + EPS) * node.per_channel("gamma") + node.per_channel("beta"))
