"""What a layer of the file was given and what it gave, as codes on their grids."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qconform.adapters.api import supported_if
from qconform.adapters.inspection.records import Tensor
from qconform.inspection.onnx_files.layers import DQ, Layer
from qconform.inspection.onnx_files.walk import Walk
from qconform.inspection.standard.ops import Op
from qconform.inspection.standard.windows import Window
from qconform.reference.core.arrays import Array, f32

_STORAGE = {"int4": np.int8, "uint4": np.uint8}


@dataclass
class Operands:
    walk: Walk
    layer: Layer
    #: The tensor at which the layer is judged.
    tensor: str
    api: str

    @property
    def op(self) -> Op:
        return self.layer.core

    def value(self, name: str) -> Any:
        """None for an optional input that is left out."""
        if not name:
            return None
        found = self.walk.range(name)
        supported_if(found.is_exact or name in self.walk.graph.constants, "the runtime hides its input")
        return found.centre.astype(_STORAGE.get(found.dtype.name, found.dtype), copy=False)

    def on_grid(self, name: str, quantizer: Op) -> Tensor:
        scale, zero_point = self.value(quantizer.inputs[1]), self.value(quantizer.input(2))
        supported_if(scale.dtype == np.float32 and not quantizer.get("block_size"), "it has other scales")
        return Tensor(self.value(name), scale, 0 if zero_point is None else zero_point)

    def operand(self, index: int, axis: int | None = None) -> Tensor:
        """`axis` is where it may have a scale a channel."""
        name = self.op.inputs[index]
        source = self.walk.graph.producer(name, DQ)
        if source is None:
            supported_if(name in self.walk.layers.grids, "an operand is not quantized")
            return self.on_grid(name, self.walk.layers.grids[name])
        x = self.on_grid(source.inputs[0], source)
        is_along = axis is not None and (source.get("axis", 1) - axis) % x.values.ndim == 0
        supported_if(np.size(x.scale) == 1 or is_along, "its scales run along another axis")
        return x

    @property
    def y(self) -> Tensor:
        supported_if(self.tensor == self.layer.output in self.walk.layers.grids, "it yields no codes")
        return self.on_grid(self.tensor, self.walk.layers.grids[self.tensor])

    @property
    def x(self) -> Tensor:
        return self.operand(0).to(self.y.values.dtype.name)

    def window(self, sizes: Any, kernel: Any) -> dict[str, Any]:
        """With a height of 1 for a window of one dimension."""
        window = Window.of(self.op, sizes, kernel)
        stride, dilation = ([1, *values.tolist()][-2:] for values in (window.stride, window.dilation))
        padding = [side for sides in (window.before, window.after) for side in [0, *sides.tolist()][-2:]]
        return {"stride": stride, "dilation": dilation, "padding": padding}

    def clamps(self) -> dict[str, int]:
        """The limits of a Relu or a Clip, as codes."""
        y, clamps = self.y, {}
        grid, limits = y if self.layer.ends_in_codes else Tensor(y.values), np.iinfo(y.values.dtype)
        for op in (op for op in self.layer.ops if op.type in ("Relu", "Clip")):
            ends = [op.get(name, self.value(op.input(at))) for at, name in ((1, "min"), (2, "max"))]
            for name, end in zip(("qmin", "qmax"), [0, None] if op.type == "Relu" else ends, strict=True):
                if end is not None:
                    code = np.rint(f32(end) / grid.scale) + grid.zero_point
                    clamps[name] = int(np.clip(code, limits.min, limits.max).item())
        return clamps

    def biased(self, outputs: int) -> dict[str, Any]:
        """The bias and the clamps."""
        source = self.walk.graph.producer(self.op.input(2), DQ)
        bias = self.value(source.inputs[0] if source else self.op.input(2))
        if bias is None:
            return self.clamps()
        if source and (bias.dtype != np.int32 or np.any(self.value(source.input(2)))):
            bias = self.value(self.op.inputs[2])
        supported_if(bias.shape[:-1] in ((), (1,)), "its bias differs from row to row")
        values = np.broadcast_to(bias.ravel(), outputs)
        return {"bias" if values.dtype == np.int32 else "float_bias": values, **self.clamps()}

    def added(self, outputs: int) -> Array | None:
        """The float bias, if the layer is judged behind its addition."""
        last = self.layer.ops[-1]
        if last is self.op or last.type != "Add" or self.tensor != self.layer.output:
            return None
        bias = self.value(next(name for name in last.inputs if name in self.walk.graph.constants))
        supported_if(bias.size in (1, outputs) and bias.shape[-1:] in ((), (bias.size,)), "its bias is no row")
        return np.broadcast_to(bias.ravel(), outputs)
