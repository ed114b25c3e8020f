from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.frameworks.tensorflow import bits_and_narrow, compiled, get, real_range


def fake_quantize(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    given = Quantizer(**params)
    options = bits_and_narrow(given.qmin, given.qmax)
    if call.variant == "scaled":
        signed = given.qmin < 0 and given.qmax == 2 ** (options["num_bits"] - 1) - 1
        supported_if(not np.any(given.zero_point), "quantize_and_dequantize_v2 has no zero point")
        supported_if(signed or (given.qmin == 0 and not options["narrow_range"]), "its grids are signed or start at 0")
        name = "quantize_and_dequantize_v2"
        options.update(signed_input=signed, range_given=True, axis=None if given.axis is None else x.ndim - 1)
    else:
        name = "fake_quant_with_min_max_vars" + ("" if given.axis is None else "_per_channel")
    call.using(f"tf.quantization.{name}")

    def channels_last(array: Array) -> Array:
        return array if given.axis is None else np.moveaxis(array, given.axis, -1)

    run = _with_gradient(call.variant, call.device, name, tuple(options.items()))
    results = run(
        channels_last(x),
        channels_last(grad),
        *real_range(x, given.scale, given.zero_point, given.qmin, given.qmax, given.axis),
    )
    y, dx = (get(call, result) for result in results)
    return (
        {"y": y, "dx": dx}
        if given.axis is None
        else {"y": np.moveaxis(y, -1, given.axis), "dx": np.moveaxis(dx, -1, given.axis)}
    )


@functools.cache
def _with_gradient(variant: str, device: str, name: str, options: tuple[Any, ...]) -> Callable[..., Any]:
    """Cached, so that XLA compiles once for all the cases that differ only in their values."""

    def forward_and_backward(x: tf.Tensor, grad: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = getattr(tf.quantization, name)(x, low, high, **dict(options))
        return y, tape.gradient(y, x, grad)

    return compiled(Call(variant, device), forward_and_backward)
