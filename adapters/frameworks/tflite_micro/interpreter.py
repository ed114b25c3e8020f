"""Running the models of LiteRT's adapter on TFLite Micro.

    qadd = on_micro(elementwise.qadd)

But for DEQUANTIZE its kernels take no uint8, so such tensors are moved to int8 on the way in, and back on the way out.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tflite_micro import runtime

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.kernels import as_codes
from qconform.adapters.frameworks.litert.interpreter import CallElsewhere
from qconform.adapters.frameworks.litert.model import Operator, Tensor, serialize, tensors_of

#: Room in the arena for each element of a tensor: its own bytes, and a kernel's 64-bit scratch value.
_ELEMENT_BYTES = 16
#: Room for the interpreter's own records.
_SPARE_BYTES = 1 << 16


def on_micro(op: Callable[..., Outputs]) -> Callable[..., Outputs]:
    """An op of LiteRT's adapter, as one of this adapter."""

    def run_op(call: Call, **arguments: Any) -> Outputs:
        return op(MicroCall(**vars(call)), **arguments)

    return run_op


class MicroCall(CallElsewhere):
    def using(self, api: str, *, native: bool = True) -> None:
        super().using(api.replace("uint8", "int8"), native=native)

    def run_model(self, operators: Sequence[Operator], threads: int) -> list[Array]:
        supported_if(threads == 1, "TFLite Micro has one thread")
        signed = operators if operators[0].name == "DEQUANTIZE" else _in_int8(operators)
        tensors = tensors_of(signed)
        supported_if(
            all(math.prod(item.shape) for item in signed[-1].outputs), "its interpreter takes no empty tensors"
        )
        arena = arena_size([tensor.shape for tensor in tensors])
        interpreter = runtime.Interpreter.from_bytes(serialize(signed), arena_size=arena)
        self.ran_on("cpu")
        for position, values in enumerate(tensor.feed for tensor in tensors if tensor.feed is not None):
            interpreter.set_input(values.copy(order="C"), position)
        interpreter.invoke()
        outputs = [(interpreter.get_output(place), item.dtype) for place, item in enumerate(operators[-1].outputs)]
        return [as_codes(values, dtype) if dtype == "uint8" else values for values, dtype in outputs]


def arena_size(shapes: Sequence[Sequence[int]]) -> int:
    """Enough memory for a model whose tensors have these shapes."""
    return _SPARE_BYTES + _ELEMENT_BYTES * sum(math.prod(map(int, shape)) for shape in shapes)


def _in_int8(operators: Sequence[Operator]) -> list[Operator]:
    signed = functools.cache(_signed)
    return [
        replace(item, inputs=[x and signed(x) for x in item.inputs], outputs=[signed(y) for y in item.outputs])
        for item in operators
    ]


def _signed(tensor: Tensor) -> Tensor:
    if tensor.dtype != "uint8":
        return tensor
    feed, stored = (None if codes is None else as_codes(codes, "int8") for codes in (tensor.feed, tensor.stored))
    return replace(
        tensor, dtype="int8", zero_point=np.subtract(tensor.zero_point, 128, dtype=int), feed=feed, stored=stored
    )
