"""The described layers in a converted .tflite file. Fusing mixes up their names, so they are found by their order."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from qconform.adapters.api import Array, Outputs, needs
from qconform.adapters.arguments.models import INPUT, Layer, grid

needs("ai_edge_litert")

from qconform.adapters.frameworks.litert.export import outputs_of  # noqa: E402
from qconform.adapters.frameworks.litert.inspection.copies import serialize  # noqa: E402
from qconform.adapters.frameworks.litert.inspection.file import ABSENT, ModelFile, Operator  # noqa: E402

_KERNELS = {
    "conv": ("CONV_2D", "DEPTHWISE_CONV_2D"),
    "linear": ("FULLY_CONNECTED",),
    "batch_matmul": ("BATCH_MATMUL",),
    "add": ("ADD",),
    "max_pool": ("MAX_POOL_2D",),
    "flatten": ("RESHAPE",),
    "prelu": ("PRELU",),
    "leaky_relu": ("LEAKY_RELU",),
    "sigmoid": ("LOGISTIC",),
}
#: From each kernel's layout of weights to the description's.
_AXES = {
    "CONV_2D": (0, 3, 1, 2),
    "DEPTHWISE_CONV_2D": (3, 0, 1, 2),
    "FULLY_CONNECTED": (0, 1),
    "BATCH_MATMUL": (0, 2, 1),
}
#: With one computed operand, these finish the layer before them: its bias, batch norm, ReLU and quantizer.
_FINISHING = {"ADD", "MUL", "RELU", "QUANTIZE", "DEQUANTIZE"}


@contextmanager
def written(model: list[Layer], contents: bytes) -> Iterator[Converted]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        path.write_bytes(contents)
        yield Converted(model, str(path))


class Converted:
    def __init__(self, model: list[Layer], path: str) -> None:
        self.path, self._model, self._file = path, model, ModelFile(path)
        self._waiting = list(self._file.operators)
        self._main: dict[str, Operator] = {}
        #: The tensor that holds each layer's output.
        self._outputs = {INPUT: self._finished(self._file.inputs[0])}
        y = self._outputs[INPUT]
        for layer in model:
            if layer.type != "flatten" or len(self._file.graph.tensors[y].shape) > 2:
                main = self._main[layer.name] = self._next(layer)
                y = self._finished(main.outputs[0], *["RESHAPE", "TRANSPOSE"] * (layer.type == "batch_matmul"))
            self._outputs[layer.name] = y

    def _next(self, layer: Layer) -> Operator:
        while self._waiting:
            if (operator := self._waiting.pop(0)).kernel in _KERNELS[layer.type]:
                return operator
        raise LookupError(f"the converted model has no {' or '.join(_KERNELS[layer.type])} for {layer.name}")

    def _finished(self, start: int, *moves: str) -> int:
        """Pass the operators that finish a layer, and each of the `moves` once."""
        tensors, left = [start], set(moves)
        while self._waiting and self._file.reads(operator := self._waiting[0]) == tensors[-1:]:
            if operator.kernel not in _FINISHING | left:
                break
            left.discard(self._waiting.pop(0).kernel)
            tensors.append(operator.outputs[0])
        dequantized = any(o.kernel == "DEQUANTIZE" and o.outputs == tensors[-1:] for o in self._file.operators)
        return tensors[-2] if dequantized else tensors[-1]

    def integer_flags(self) -> Outputs:
        def on_integers(operator: Operator) -> bool:
            return all(self._file.dtype(index) == "int8" for index in (*operator.inputs[:2], *operator.outputs))

        weighted = (layer.name for layer in self._model if layer.has_weights)
        return {f"{name}.integer": np.array(int(on_integers(self._main[name]))) for name in weighted}

    def grids(self) -> Outputs:
        """Those of the input and of each layer that makes new values."""
        grids: Outputs = {}
        for name in (INPUT, *(layer.name for layer in self._model if layer.type not in ("max_pool", "flatten"))):
            if (parameters := self._file.grid(self._outputs[name]))[0].size:
                grids |= grid(f"{name}.y", *parameters)
        return grids

    def trace(self, x: Array) -> Outputs:
        """`x` has its channels last. The interpreter's switch for keeping tensors turns XNNPACK off, so they are made
        outputs, which must not change the result."""
        untouched = outputs_of(x, model_path=self.path)
        exposed = list(dict.fromkeys([*self._file.outputs, *self._outputs.values()]))
        self._file.values |= outputs_of(x, model_content=serialize(self._file, exposed))
        if not all(np.array_equal(y, self._file.values[index], equal_nan=True) for index, y in untouched.items()):
            raise RuntimeError("exposing the layers' outputs changed the model's")
        trace = {f"{name}.y": np.moveaxis(self._real(index), -1, 1) for name, index in self._outputs.items()}
        for layer in (layer for layer in self._model if layer.has_weights):
            trace |= self._stored(layer, self._main[layer.name])
        return trace | self.grids() | self.integer_flags()

    def _stored(self, layer: Layer, operator: Operator) -> Outputs:
        place, w, bias = f"{layer.name}.w", operator.input(1), operator.input(2)
        stored = {place: self._real(w).transpose(_AXES[operator.kernel])}
        if self._file.grid(w)[0].size:
            stored |= grid(place, *self._file.grid(w), layer.channels)
        return stored if bias == ABSENT else stored | {f"{layer.name}.bias": self._real(bias)}

    def _real(self, index: int) -> Array:
        values, (scale, zero_point) = self._file.value(index), self._file.grid(index)
        if not scale.size:
            return values
        shape = (
            [-1 if axis == self._file.axis(index) else 1 for axis in range(values.ndim)] if values.ndim > 1 else [-1]
        )
        real = (values - zero_point.reshape(shape).astype(np.float64)) * scale.reshape(shape)
        return np.asarray(real, np.float64 if values.dtype == np.int32 else np.float32)
