"""The arguments of a weighted kernel, in the forms that adapters need."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qconform.adapters.api import Array, per_channel, supported_if
from qconform.adapters.arguments.layers import pair

Pair = tuple[int, int]


@dataclass(frozen=True)
class Codes:
    """A scale and a zero point of a type, with one value or one an output channel, and the codes if it has any."""

    scale: Array
    zero_point: Array
    dtype: str
    values: Array

    @classmethod
    def of(cls, scale: Any, zero_point: Any, dtype: str, values: Any = ()) -> Codes:
        scales, zero_points = np.broadcast_arrays(np.squeeze(scale), np.squeeze(zero_point))
        return cls(scales.astype(np.float32), zero_points.astype(np.int32), dtype, np.asarray(values, dtype))

    @property
    def per_channel(self) -> bool:
        return self.scale.ndim > 0

    @property
    def symmetric(self) -> bool:
        """Whether the zero point is 0 once the codes are signed."""
        return not self.to("int8").zero_point.any()

    def to(self, dtype: str) -> Codes:
        """The same real values in another type: to or from uint8, codes and zero points move by 128."""
        shift = _middle(dtype) - _middle(self.dtype)
        return Codes(self.scale, np.asarray(self.zero_point + shift), dtype, as_codes(self.values, dtype))

    def holding(self, values: Array) -> Codes:
        return replace(self, values=np.asarray(values, order="C"))


def as_codes(values: Array, dtype: str) -> Array:
    """Move int8 codes to uint8, or back."""
    return (values.astype(np.int16) + _middle(dtype) - _middle(values.dtype.name)).astype(dtype)


def _middle(dtype: str) -> int:
    return 128 if dtype == "uint8" else 0


class Kernel:
    """The inputs and params of one of the four ops. For `qbatch_matmul`, `x` is `a` and `w` is `b`.

    Every framework has 8-bit kernels. `other_types` are the rest that it has, such as int16 and int4.
    """

    def __init__(self, arguments: dict[str, Any], other_types: Collection[str] = ()) -> None:
        #: The type of the weights. `w` holds 4-bit codes one to a byte.
        self.w_dtype: str = arguments.get("w_dtype") or arguments["b_dtype"]
        for dtype, what in ((arguments["dtype"], "activations"), (self.w_dtype, "weights")):
            supported_if(dtype in ("int8", "uint8", *other_types), f"its integer kernels take no {dtype} {what}")
        self.x, self.w = (
            Codes.of(arguments[f"{name}_scale"], arguments[f"{name}_zero_point"], codes.dtype.name, codes)
            for name, codes in ((name, arguments[name]) for name in ("xw" if "x" in arguments else "ab"))
        )
        self.y = Codes.of(arguments["y_scale"], arguments["y_zero_point"], arguments["dtype"])
        self.bias: Array | None = arguments.get("bias")
        self.float_bias: Array | None = arguments.get("float_bias")
        self.relu: bool = arguments["relu"]
        self.qmin: int = arguments["qmin"]
        self.qmax: int = arguments["qmax"]
        self.threads: int = arguments["threads"]
        self.channels_last: bool = arguments.get("channels_last", False)
        self.groups: int = arguments.get("groups", 1)
        self.stride, self.dilation = pair(arguments.get("stride", 1)), pair(arguments.get("dilation", 1))
        self.output_padding = pair(arguments.get("output_padding", 0))
        top, left, bottom, right = (np.ravel(arguments.get("padding", 0)).tolist() * 4)[:4]
        self.before: Pair = (top, left)
        self.after: Pair = (bottom, right)
        self.transposed = "output_padding" in arguments
        shape = self.w.values.shape
        self.outputs: int = shape[-1] if "b" in arguments else shape[1] * self.groups if self.transposed else shape[0]

    @classmethod
    def of_sums(cls, arguments: dict[str, Any]) -> Kernel:
        """The kernel of an op that has no scales, and stops at its sums."""
        scales = {f"{name}_scale": 1.0 for name in "xwaby"}
        kernel = cls({**arguments, **scales, "y_zero_point": 0, "relu": False, "qmin": -(2**31), "qmax": 2**31 - 1})
        kernel.y = replace(kernel.y, dtype="int32")
        return kernel

    @property
    def granularity(self) -> str:
        return "per channel" if self.w.per_channel else "per tensor"

    @property
    def depthwise(self) -> bool:
        return self.groups > 1 and self.groups == self.x.values.shape[1]

    @property
    def bias_scale(self) -> Array:
        """The scale of `bias`, in float32: one value, or one an output channel."""
        return np.asarray(self.x.scale * self.w.scale, np.float32)

    @property
    def real_bias(self) -> Array | None:
        """The bias for an API that takes real values only."""
        return self.float_bias if self.bias is None else self.bias.astype(np.float32) * self.bias_scale

    def integer_bias(self, reason: str) -> Array:
        """The bias for an API that takes integers only, and needs one."""
        supported_if(self.float_bias is None, reason)
        dtype = "int64" if self.y.dtype == "int16" else "int32"
        return per_channel(0 if self.bias is None else self.bias, self.outputs, dtype)

    def symmetric_padding(self) -> Pair:
        supported_if(self.before == self.after, "it pads both ends of an axis alike")
        return self.before

    @property
    def clamps(self) -> bool:
        """Whether `qmin` and `qmax` are narrower than the type."""
        limits = np.iinfo(self.y.dtype)
        return (self.qmin, self.qmax) != (limits.min, limits.max)

    @property
    def lowest(self) -> int:
        """The lowest code of the output, with the ReLU counted in."""
        return max(self.qmin, int(self.y.zero_point)) if self.relu else self.qmin

    def require_whole_range(self) -> None:
        supported_if(not self.clamps, "its kernels clamp to the type's range or at a ReLU, and nowhere else")
