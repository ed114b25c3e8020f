"""What the adapters of the kernels without weights share."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, supported_if


class Codes(NamedTuple):
    values: Array
    scale: float
    zero_point: int


@dataclass(frozen=True)
class Output:
    """The grid of a result, and its clamps."""

    scale: float
    zero_point: int
    dtype: str
    qmin: int
    qmax: int
    relu: bool = False

    @property
    def unclamped(self) -> bool:
        """Whether `qmin` and `qmax` are the limits of the type."""
        limits = np.iinfo(self.dtype)
        return (self.qmin, self.qmax) == (limits.min, limits.max)

    @property
    def lowest(self) -> int:
        """The lower clamp, with the ReLU in it."""
        return min(max(self.qmin, self.zero_point), self.qmax) if self.relu else self.qmin


def single(scale: float) -> float:
    """The float32 that a spec's scale stands for, for an API that would keep a float64."""
    return float(np.float32(scale))


def operands(
    a: Array, b: Array, params: dict[str, Any], other_types: Collection[str] = ()
) -> tuple[Codes, Codes, Output]:
    """Group the arguments of an op on two tensors, such as `qadd`."""
    return (
        Codes(a, single(params["a_scale"]), params["a_zero_point"]),
        Codes(b, single(params["b_scale"]), params["b_zero_point"]),
        output_of(params, other_types),
    )


def input_of(x: Array, params: dict[str, Any]) -> Codes:
    return Codes(x, single(params["x_scale"]), params["x_zero_point"])


def parts_of(params: dict[str, Any]) -> list[Codes]:
    """The inputs of `qconcat`."""
    given = [params[name] for name in "abcd" if params.get(name) is not None]
    return [
        Codes(x, single(scale), zero_point)
        for x, scale, zero_point in zip(given, params["x_scale"], params["x_zero_point"], strict=True)
    ]


def output_of(params: dict[str, Any], other_types: Collection[str] = ()) -> Output:
    """An op that has no grid for `y` keeps that of `x`. `other_types` are those that it takes beside 8-bit codes."""
    name, dtype = "y" if "y_scale" in params else "x", params.get("y_dtype", params["dtype"])
    for given in (params["dtype"], dtype):
        supported_if(given in ("int8", "uint8", *other_types), f"this op has no kernel for {given}")
    limits = np.iinfo(dtype)
    ends = params.get("qmin", limits.min), params.get("qmax", limits.max)
    return Output(
        single(params[f"{name}_scale"]), params[f"{name}_zero_point"], dtype, *ends, params.get("relu", False)
    )


def same_grid(x: Codes, y: Output) -> bool:
    return (x.scale, x.zero_point) == (y.scale, y.zero_point)


def even_padding(padding: list[int]) -> list[int]:
    """[height, width], for an API that pads opposite sides alike."""
    supported_if(padding[:2] == padding[2:], "opposite sides get the same padding")
    return padding[:2]


def stored(x: Array, layout: str) -> Array:
    """Put the axes in memory order, for a framework whose tensors have no strides."""
    return np.asarray(x.transpose(0, 2, 3, 1), order="C") if layout == "channels_last" else x


def restored(y: Array, layout: str) -> Array:
    """Undo `stored`."""
    return np.asarray(y.transpose(0, 3, 1, 2), order="C") if layout == "channels_last" else y


def stored_axis(axis: int, rank: int, layout: str) -> int:
    return (0, 3, 1, 2)[axis] if layout == "channels_last" else axis % rank


def padding_word(x: Array, params: dict[str, Any]) -> str:
    """VALID or SAME, for an API that takes no other padding. SAME puts an odd pixel at the end."""
    supported_if(not params["ceil_mode"], "pooling has no ceil mode")
    if not any(params["padding"]):
        return "VALID"
    sizes = zip(x.shape[2:], params["kernel"], params["stride"], strict=True)
    totals = [max(kernel - (size - 1) % stride - 1, 0) for size, kernel, stride in sizes]
    same = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    supported_if(params["padding"] == same, "padding is VALID or SAME")
    supported_if(not params.get("count_padding"), "padding never counts toward the mean")
    return "SAME"


def by_pooling(
    pool: Callable[..., Outputs], call: Call, x: Array, axes: list[int], keep_dims: bool, **grids: Any
) -> Outputs:
    """`qmean` by an adapter's `qavg_pool2d`, for a framework that has no other quantized mean."""
    supported_if(x.ndim == 4 and axes in ([2, 3], [1, 2]), "its only quantized mean is pooling over an image")
    layout = "contiguous" if axes == [2, 3] else "channels_last"
    image = restored(x, layout)
    window = {"kernel": list(image.shape[2:]), "stride": [1, 1], "padding": [0] * 4, "ceil_mode": False}
    means = stored(pool(call, image, count_padding=False, layout=layout, **window, **grids)["y"], layout)
    return {"y": means if keep_dims else means.squeeze(tuple(axes))}
