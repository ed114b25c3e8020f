"""Average and max pooling of quantized images."""

from dataclasses import replace

import numpy as np

from qconform.reference.conventions.kernels.floating import domain
from qconform.reference.conventions.unweighted.averaging import Counts, Mean, averaging, divisor, padding_steps
from qconform.reference.conventions.unweighted.windowing import candidates, ceil_padding
from qconform.reference.core.arguments import require
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.grid import ActivationType, complete_activation_range, keep_input_grid
from qconform.reference.tensors.kernels.arguments import images_of
from qconform.reference.tensors.kernels.convolution import Geometry, Padding, Pair, as_pair, windows
from qconform.reference.tensors.kernels.loops import Layout, Loop, memory_order
from qconform.reference.tensors.kernels.operands import Operand, output_grid, whole_grid

#: Up to here, a tie times a count times a float32 scale is exact in float64.
LARGEST_WINDOW = 1 << 20


def _complete(arguments: Arguments) -> None:
    """Spell the geometry out, so that an adapter gets pairs and all four sides."""
    complete_activation_range(arguments)
    x = images_of(arguments)
    memory_order(arguments["layout"], x)
    geometry = Geometry.of(arguments["stride"], arguments["padding"], arguments.get("dilation", 1))
    kernel = x.shape[2:] if arguments["kernel"] is None else as_pair("kernel", arguments["kernel"], 1)
    arguments.update(kernel=list(kernel), stride=list(geometry.stride), padding=[*geometry.before, *geometry.after])
    if "dilation" in arguments:
        arguments["dilation"] = list(geometry.dilation)
    if "y_scale" in arguments:
        keep_input_grid(arguments)


def _covering(x: Array, kernel: tuple[int, int], geometry: Geometry, ceil_mode: bool, rules: Rules) -> Geometry:
    """The geometry with the further padding that `ceil_mode` needs."""
    after = []
    for axis, reach in enumerate(geometry.reach(kernel)):
        stride, sides = geometry.stride[axis], (geometry.before[axis], geometry.after[axis])
        require(max(sides) < reach, "padding", f"leaves a window with nothing of x in it; give less than {reach}")
        end = sides[0] + x.shape[2 + axis]
        room = end + sides[1] - reach
        require(room >= 0, "kernel", f"covers {reach}, more than the padded x, {end + sides[1]}; enlarge or pad x")
        overhang = -room % stride
        after.append(sides[1] + (rules[ceil_padding](overhang, room + overhang, end) if ceil_mode else 0))
    return replace(geometry, after=(after[0], after[1]))


def _counts(x: Array, kernel: tuple[int, int], geometry: Geometry, covering: Geometry) -> Counts:
    inside, padded = [], []
    for axis, (size, before) in enumerate(zip(x.shape[2:], geometry.before, strict=True)):
        starts = np.arange(-before, size + covering.after[axis] - kernel[axis] + 1, geometry.stride[axis])
        inside.append(np.minimum(starts + kernel[axis], size) - np.maximum(starts, 0))
        padded.append(np.minimum(starts + kernel[axis], size + geometry.after[axis]) - starts)
    return Counts(np.outer(*inside).clip(1), np.outer(*padded).clip(1), kernel[0] * kernel[1])


def _summed_in_turn(values: Array, kernel: tuple[int, int], geometry: Geometry) -> Array:
    """The sum of each window, added up row by row in the type of `values`."""
    view = windows(values, kernel, geometry)
    total = np.zeros_like(view[:, :, 0, 0])
    for row, column in np.ndindex(kernel):
        total += view[:, :, row, column]
    return total


@op(inputs={"x": "dtype"}, complete=_complete)
def qavg_pool2d(
    x: Array,
    *,
    x_scale: float,
    x_zero_point: int,
    dtype: ActivationType,
    y_scale: float = DERIVED,
    y_zero_point: int = DERIVED,
    kernel: Pair = DERIVED,
    stride: Pair = 1,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_padding: bool = False,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    layout: Layout = "contiguous",
    rules: Rules,
) -> Outputs:
    """Average each window of an NCHW image: the exact mean of its real values, rounded once.

    The output has the input's grid unless it is given one, and the window is the whole image unless `kernel` is
    given. Padding is real zeros, and counts toward the mean only with `count_padding`.

    >>> qavg_pool2d(x=[[[[1, 2, 3]]]], x_scale=0.1, x_zero_point=0, dtype="uint8", kernel=[1, 2]).tolist()
    [[[[2, 2]]]]
    """
    operand, grid = Operand.of("x", x, x_scale, x_zero_point), output_grid(y_scale, y_zero_point, dtype, qmin, qmax)
    window, geometry = as_pair("kernel", kernel, 1), Geometry.of(stride, padding)
    require(window[0] * window[1] <= LARGEST_WINDOW, "kernel", f"is too large; keep to {LARGEST_WINDOW:,} elements")
    covering = _covering(x, window, geometry, ceil_mode, rules)
    counts = rules[divisor](_counts(x, window, geometry, covering), count_padding)

    def on_codes() -> Array:
        is_padded = count_padding and any(geometry.before + geometry.after)
        fill = rules[padding_steps](operand.zero_point) if is_padded else 0
        sums = windows(operand.steps, window, covering, fill).sum(axis=(2, 3), dtype=np.float64)
        mean = Mean(sums, counts, operand.scale, operand.zero_point, Loop.over_channels(sums), counts)
        return rules[averaging](mean, grid, rules)

    def of_floats(values: Array) -> Array:
        return f32(_summed_in_turn(values, window, covering) / f32(counts))

    return {"y": Expected.exact(rules[domain](on_codes, of_floats, [operand], grid, None, rules).astype(dtype))}


@op(inputs={"x": "dtype"}, complete=_complete)
def qmax_pool2d(
    x: Array,
    *,
    x_scale: float,
    x_zero_point: int,
    dtype: ActivationType,
    kernel: Pair = DERIVED,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    layout: Layout = "contiguous",
    rules: Rules,
) -> Outputs:
    """Take the largest code in each window of an NCHW image. Padding never wins, and the grid stays as it is.

    >>> qmax_pool2d(x=[[[[-5, -9]]]], x_scale=0.1, x_zero_point=0, dtype="int8", kernel=2, padding=1).tolist()[0][0][0]
    [-5, -5, -9]
    """
    whole_grid("x", x_scale, x_zero_point, dtype)
    window = as_pair("kernel", kernel, 1)
    covering = _covering(x, window, Geometry.of(stride, padding, dilation), ceil_mode, rules)
    return {
        "y": Expected.exact(np.clip(rules[candidates](x, window, covering).max(axis=(2, 3)), qmin, qmax).astype(dtype))
    }
