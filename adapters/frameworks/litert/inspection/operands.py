"""What one operator of a .tflite file was given, and what it gave."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from qconform.adapters.api import Array, supported_if
from qconform.adapters.frameworks.litert.inspection.file import ABSENT, ModelFile, Operator, names_of
from qconform.adapters.inspection import checks
from qconform.adapters.inspection.records import Tensor

#: Where the input, the weights and the bias are among an operator's inputs.
OPERANDS = {
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"], (0, 1, 2)),
    "TRANSPOSE_CONV": (2, 1, 3),
}
NCHW = 0, 3, 1, 2
LIMITS = {"NONE": (None, None), "RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_ACTIVATIONS = names_of(schema.ActivationFunctionType)


@dataclass
class Layer:
    file: ModelFile
    operator: Operator
    variant: str

    def input(self, position: int) -> Tensor:
        return self._codes(self.operator.inputs[position])

    @property
    def y(self) -> Tensor:
        return self._codes(self.operator.outputs[0])

    def _codes(self, index: int) -> Tensor:
        supported_if(not self.file.dtype(index).startswith("float"), "it mixes codes and floats")
        supported_if(self.file.grid(index)[0].size, "its integers have no scale")
        return self.file.tensor(index)

    def bias(self) -> Array | None:
        index = self.operator.input(OPERANDS[self.operator.kernel][2])
        return None if index == ABSENT else self.file.value(index)

    def api(self, kind: str = "") -> str:
        kernel, types = self.operator.kernel, self.y.values.dtype.name
        if kernel in OPERANDS:
            w, bias = (self.operator.input(position) for position in OPERANDS[kernel][1:])
            types += " by int4" * (self.file.dtype(w) == "int4")
            types += ", int64 bias" * (bias != ABSENT and self.file.dtype(bias) == "int64")
        return f"{kernel}{kind}, {types}"

    def option(self, name: str, default: Any = False) -> Any:
        return getattr(self.operator.options, name, default)

    def plain(self, position: int) -> Array:
        return self.file.value(self.operator.inputs[position])

    @property
    def activation(self) -> str:
        return _ACTIVATIONS[getattr(self.operator.options, "fusedActivationFunction", 0)]

    def clamps(self, activation: str = "") -> dict[str, int]:
        """The codes at which an activation clamps. A limit that lies on a tie goes where these kernels put it."""
        activation, y, clamps = activation or self.activation, self.y, {}
        supported_if(activation in LIMITS, f"{activation} is fused into it")
        limits = np.iinfo(y.values.dtype)
        for name, end in zip(("qmin", "qmax"), LIMITS[activation], strict=True):
            if end is not None:
                steps = np.float32(end) / y.scale[0]
                away = np.trunc(float(steps) + np.copysign(0.5, end)) + y.zero_point[0]
                code = np.rint(steps + np.float32(y.zero_point[0])) if self.variant == "xnnpack" else away
                clamps[name] = int(np.clip(code, limits.min, limits.max))
        return clamps

    def window(self, sizes: Any, kernel: Any, dilation: Any = 1) -> dict[str, Any]:
        options = self.operator.options
        stride, same = [options.strideH, options.strideW], options.padding == schema.Padding.SAME
        padding = checks.same_padding(sizes, kernel, stride, dilation) if same else [0] * 4
        return {"stride": stride, "padding": padding}

    def transposed_window(self, sizes: Any, kernel: Any, results: Any) -> dict[str, Any]:
        window = self.window(results, kernel)
        before = window["padding"][:2]
        spare = (np.array(sizes) - 1) * window["stride"] + kernel - before - results
        return window | {"padding": [*before, *spare.clip(0).tolist()], "output_padding": (-spare).clip(0).tolist()}
