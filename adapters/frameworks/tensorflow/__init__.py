"""TensorFlow, with tfmot for its observers. Most of its ops take a range where others take a scale."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from qconform.adapters.api import Array, Call, Unavailable, supported_if

_DEVICES = {"cpu": "CPU", "cuda": "GPU"}


def start(device: str) -> dict[str, Any]:
    facts = {"version": tf.__version__, "threads": tf.config.threading.get_intra_op_parallelism_threads()}
    tf.config.set_soft_device_placement(False)  # or an op without a GPU kernel runs on the CPU
    # A MirroredStrategy needs a device for each replica, and they cannot be added after the first op.
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
    if device == "cpu":
        tf.config.set_visible_devices([], "GPU")
        return facts
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        raise Unavailable(f"tensorflow {tf.__version__} finds no CUDA device")
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)
    tf.config.experimental.enable_tensor_float_32_execution(False)
    return {**facts, "gpu": tf.config.experimental.get_device_details(gpus[0]).get("device_name", "")}


def on_device(call: Call) -> Any:
    return tf.device(f"/{_DEVICES[call.device]}:0")


@contextmanager
def with_host_ops() -> Iterator[None]:
    """Let the ops that have no GPU kernel run on the CPU.

    Keras feeds batches, saves and loads with such ops, and every layer of tfmot makes an int32 variable with one.
    """
    before = tf.config.get_soft_device_placement()
    tf.config.set_soft_device_placement(True)
    try:
        yield
    finally:
        tf.config.set_soft_device_placement(before)


def compiled(call: Call, function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as the call's variant runs it, on its device.

    Pass parameters as arguments: XLA folds captured constants with other arithmetic than a model's variables get.
    """
    body = tf.function(function, jit_compile=True, autograph=False) if call.variant == "xla" else function

    def run(*arrays: Any) -> Any:
        with on_device(call):
            return body(*map(tf.convert_to_tensor, arrays))

    return run


def get(call: Call, tensor: tf.Tensor) -> Array:
    """Copy a result or a variable out, and report the device that it lies on."""
    call.ran_on(device_of(tensor))
    return np.array(tensor.numpy())


def device_of(tensor: tf.Tensor) -> str:
    return "cuda" if tf.DeviceSpec.from_string(tensor.device).device_type == _DEVICES["cuda"] else "cpu"


def require_uniform_kernels(call: Call) -> None:
    supported_if(call.device == "cpu" or call.variant == "xla", "the uniform ops have CPU and XLA kernels only")


def uniform_type(dtype: str) -> tuple[tf.DType, Any]:
    """The type in which codes travel, and NumPy's. The uniform ops take qint8 and qint32, with any range in them."""
    return (tf.qint8, np.int8) if dtype in ("int8", "int4", "uint4") else (tf.qint32, np.int32)


def bits_and_narrow(qmin: int, qmax: int) -> dict[str, Any]:
    """The `num_bits` and `narrow_range` that give a grid this many codes."""
    steps = qmax - qmin
    bits = steps.bit_length()
    supported_if(bits >= 2 and steps >= 2**bits - 2, "its grids have 2^bits codes, or one fewer")
    return {"num_bits": bits, "narrow_range": steps == 2**bits - 2}


def real_range(x: Array, scale: Any, zero_point: Any, qmin: int, qmax: int, axis: int | None) -> tuple[Array, Array]:
    """The real values of the lowest and the highest code: scalars, or one a channel."""
    low, high = (
        shaped(x, np.asarray(end - np.asarray(zero_point), np.float32) * np.asarray(scale, np.float32), axis)
        for end in (qmin, qmax)
    )
    return low, high


def shaped(x: Array, values: Any, axis: int | None, dtype: str = "float32") -> Array:
    array = np.asarray(values, dtype)
    return array.reshape(()) if axis is None else np.broadcast_to(array, (x.shape[axis],)).copy()
