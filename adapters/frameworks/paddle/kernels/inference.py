"""Running one layer in Paddle Inference, with proof that oneDNN's int8 kernel computed it.

The model is written straight as a program, in the quantize_linear format that Paddle's quantization tools export.
That takes a millisecond where tracing takes a second, and Paddle's own passes still turn it into int8 kernels.
"""

from __future__ import annotations

import io
import itertools
from typing import Any

import numpy as np
import paddle
from paddle import inference
from paddle.base import core

from qconform.adapters.api import Array, Call
from qconform.adapters.drivers.devices import WrongKernel
from qconform.adapters.frameworks.paddle import device_of

_TYPES = core.VarDesc.VarType
_TENSOR_TYPES = {"float32": _TYPES.FP32, "int8": _TYPES.INT8}


class Model:
    """A value is its name, and each method returns the value that it adds."""

    def __init__(self) -> None:
        self.feeds: dict[str, Array] = {}
        self._constants: dict[str, Array] = {}
        self._program = core.ProgramDesc()
        self._block = self._program.block(0)
        self._names = (f"v{number}" for number in itertools.count())
        for name, kind in (("feed", _TYPES.FEED_MINIBATCH), ("fetch", _TYPES.FETCH_LIST)):
            holder = self._block.var(name.encode())
            holder.set_type(kind)
            holder.set_persistable(True)

    def _variable(self, like: Array, *, persistable: bool = False) -> str:
        name = next(self._names)
        variable = self._block.var(name.encode())
        variable.set_type(_TYPES.DENSE_TENSOR)
        variable.set_dtype(_TENSOR_TYPES[like.dtype.name])
        variable.set_shape(list(like.shape))
        variable.set_persistable(persistable)
        return name

    def _append(self, kind: str, inputs: dict[str, str], output: tuple[str, str], attributes: dict[str, Any]) -> Any:
        op = self._block.append_op()
        op.set_type(kind)
        for slot, name in inputs.items():
            op.set_input(slot, [name])
        op.set_output(output[0], [output[1]])
        for key, value in attributes.items():
            op._set_attr(key, value)
        op.check_attrs()  # fills in the defaults
        return op

    def op(self, kind: str, inputs: dict[str, str], slot: str = "Out", **attributes: Any) -> str:
        """An op with one float output, in `slot`."""
        name = self._variable(np.zeros((), np.float32))
        self._append(kind, inputs, (slot, name), attributes).infer_shape(self._block)
        return name

    def fed(self, values: Array) -> str:
        name = self._variable(values)
        self._append("feed", {"X": "feed"}, ("Out", name), {"col": len(self.feeds)})
        self.feeds[name] = np.ascontiguousarray(values)
        return name

    def constant(self, values: Array) -> str:
        stored = np.ascontiguousarray(values)
        name = self._variable(stored, persistable=True)
        self._constants[name] = stored
        return name

    def _linear(self, kind: str, value: str, threshold: Array, axis: int) -> str:
        grid = {"Scale": self.constant(threshold), "ZeroPoint": self.constant(np.zeros_like(threshold))}
        return self.op(kind, {"X": value, **grid}, "Y", bit_length=8, quant_axis=axis)

    def activation(self, value: str, threshold: Array) -> str:
        """Mark a value as quantized, with this clipping threshold."""
        return self._linear("dequantize_linear", self._linear("quantize_linear", value, threshold, -1), threshold, -1)

    def weights(self, codes: Array, threshold: Array, axis: int) -> str:
        return self._linear("dequantize_linear", self.constant(codes), threshold, axis if threshold.ndim else -1)

    def serialize(self, output: str) -> tuple[bytes, bytes]:
        """The program that yields `output`, and its parameters."""
        self._append("fetch", {"X": output}, ("Out", "fetch"), {"col": 0})
        self._program._set_version()
        parameters = io.BytesIO()
        for name in sorted(self._constants):
            tensor = core.DenseTensor()
            tensor.set(self._constants[name], core.CPUPlace())
            paddle.save(tensor, parameters, use_binary_format=True)
        return self._program.serialize_to_string(), parameters.getvalue()


def run(call: Call, model: Model, output: str, kernel: str, codes: str, threads: int = 1) -> Array:
    """Compute `output`, and check that the op `kernel` ran and wrote codes of that type."""
    fetched = model.op("assign", {"X": output})  # a pass removes the op that wrote `output`, and its name with it
    program, parameters = model.serialize(fetched)
    config = inference.Config()
    config.set_model_buffer(program, len(program), parameters, len(parameters))
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(threads)
    config.enable_onednn()
    config.enable_onednn_int8()
    # This pass makes a model's last layer write floats. Without it, the layer writes codes, as any inner one does.
    config.delete_pass("cpu_quantize_squash_pass")
    predictor = inference.create_predictor(config)

    ran: list[tuple[str, str]] = []

    def note(op: str, name: str, tensor: Any) -> None:
        ran.append((op, tensor.dtype.name.lower()))
        call.ran_on(device_of(tensor))

    predictor.register_output_hook(note)
    for name, values in model.feeds.items():
        predictor.get_input_handle(name).copy_from_cpu(values)
    predictor.run()
    if (kernel, codes) not in ran:
        ops = ", ".join(f"{op} to {dtype}" for op, dtype in ran)
        raise WrongKernel(f"no {kernel} wrote {codes} codes; what ran is {ops}")
    return np.array(predictor.get_output_handle(fetched).copy_to_cpu())
