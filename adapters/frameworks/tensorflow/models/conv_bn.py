"""tfmot trains with the batch norm as a layer of its own. Folding is left to the converter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_model_optimization as tfmot
import tf_keras
from tensorflow.lite.python import schema_py_generated as schema

from qconform.adapters.api import Array, Call, Outputs, supported_if, trajectory
from qconform.adapters.arguments.layers import confirm, describe
from qconform.adapters.arguments.training import Fusion
from qconform.adapters.frameworks.tensorflow import compiled, get, on_device, with_host_ops
from qconform.adapters.frameworks.tensorflow.models.layers import (
    block,
    channels_first,
    channels_last,
    from_kernel,
    is_depthwise,
)

_QAT = tfmot.quantization.keras


def conv_bn(call: Call, x: Array, grad: Array, **arguments: Any) -> Outputs:
    fusion, layer, norm = Fusion.with_layers(arguments)
    supported_if(not fusion.two_pass, "it has no scheme that folds during training")
    supported_if(np.ndim(fusion.w_scale) == 0 or not is_depthwise(layer), "tfmot gives depthwise weights one range")
    with on_device(call), with_host_ops():
        source = block(layer, norm, channels_last(x[0]).shape, relu=fusion.relu)
        call.using(f"tfmot.quantization.keras.quantize_model, {'Dense' if layer.linear else 'convolution'}")
        wrappers = [item for item in _QAT.quantize_model(source).layers if isinstance(item, _QAT.QuantizeWrapper)]
        confirm(len(wrappers) == len(source.layers), "quantize_model to wrap every layer")
        [weighted] = [wrapper for wrapper in wrappers if wrapper._weight_vars]
        [bn] = [item.layer for item in wrappers if isinstance(item.layer, tf_keras.layers.BatchNormalization)]
        quantize = _fixed_quantizer(fusion.w_scale, fusion.bits)
    used: list[tf.Tensor] = []

    def record(values: tf.Tensor, training: bool, weights: Any) -> tf.Tensor:
        used.append(quantize(values))
        return used[-1]

    # The graph stays as tfmot laid it out. The weights get the given range, and the activations are left alone.
    [(kernel, _, ranges)] = weighted._weight_vars
    weighted._weight_vars = [(kernel, record, ranges)]
    for wrapper in wrappers:
        wrapper._output_quantizers = []
    leaves = {"dw": kernel, "dgamma": bn.gamma, "dbeta": bn.beta}
    if layer.bias is not None:
        leaves["dbias"] = weighted.layer.bias

    def update_in(mode: str) -> Callable[..., Any]:
        def update(batch: tf.Tensor, incoming: tf.Tensor) -> dict[str, tf.Tensor]:
            bn.trainable = mode != "frozen"
            used.clear()
            with tf.GradientTape() as tape:
                tape.watch(y := batch)
                for wrapper in wrappers:
                    y = wrapper(y, training=mode != "eval")
            confirm(len(used) == 1, "the weight quantizer to run once an update")
            state = {"y": y, "w_quantized": used[0], "running_mean": bn.moving_mean, "running_var": bn.moving_variance}
            state |= tape.gradient(y, {**leaves, "dx": batch}, incoming)
            return {name: tf.identity(tensor) for name, tensor in state.items()}

        return compiled(call, update)

    updates = {mode: update_in(mode) for mode in set(fusion.mode)}
    states = []
    for mode, batch, incoming in zip(fusion.mode, x, grad, strict=True):
        tensors = updates[mode](channels_last(batch), channels_last(incoming))
        state = {name: get(call, tensor) for name, tensor in tensors.items()}
        state |= {name: channels_first(state[name]) for name in ("y", "dx")}
        states.append(state | {name: from_kernel(state[name], layer) for name in ("dw", "w_quantized")})
    return trajectory(states)


def _fixed_quantizer(scale: Any, bits: int) -> Callable[[tf.Tensor], tf.Tensor]:
    """tfmot's weight quantizer outside training, where it keeps its range. It has no off switch of its own."""
    if scale is None:
        return tf.identity  # type: ignore[no-any-return]
    quantizer = _QAT.quantizers.LastValueQuantizer(bits, per_axis=np.ndim(scale) > 0, symmetric=True, narrow_range=True)
    limit = np.float32(scale) * np.float32(2 ** (bits - 1) - 1)
    ranges = {"min_var": tf.Variable(-limit, trainable=False), "max_var": tf.Variable(limit, trainable=False)}
    return lambda weights: quantizer(weights, training=False, weights=ranges)


def fold_bn(call: Call, automatic: bool, training: bool, **arguments: Any) -> Outputs:
    supported_if(call.device == "cpu", "only the converter folds, and it runs on the CPU")
    supported_if(automatic, "the converter takes a whole model, not named layers")
    supported_if(not training, "the converter takes a model in evaluation mode")
    layer, norm = describe(arguments)
    source = block(layer, norm, (1, *layer.w.shape[2:], layer.inputs))
    call.using("tf.lite.TFLiteConverter")
    call.omit("training", "a converted model has no mode")
    example = tf.TensorSpec(source.input_shape, tf.float32)
    function = tf.function(lambda x: source(x, training=False), autograph=False).get_concrete_function(example)
    model = schema.ModelT.InitFromPackedBuf(tf.lite.TFLiteConverter.from_concrete_functions([function]).convert())
    graph, kinds = model.subgraphs[0], schema.BuiltinOperator
    operators = [(model.operatorCodes[item.opcodeIndex].builtinCode, item) for item in graph.operators]
    weighted = (kinds.CONV_2D, kinds.DEPTHWISE_CONV_2D, kinds.FULLY_CONNECTED)
    [(kind, folded)] = [(kind, item) for kind, item in operators if kind in weighted]

    def constant(index: int) -> Array:
        tensor = graph.tensors[index]
        return np.frombuffer(model.buffers[tensor.buffer].data, np.float32).reshape(tensor.shape)

    w = constant(folded.inputs[1])
    return {
        "w": w.transpose(3, 0, 1, 2) if kind == kinds.DEPTHWISE_CONV_2D else channels_first(w),
        "bias": constant(folded.inputs[2]) if folded.inputs[2] >= 0 else np.zeros(layer.outputs, np.float32),
        # The converter writes an unfolded batch norm as a multiplication and an addition.
        "batch_norms": np.array(int(any(kind in (kinds.MUL, kinds.ADD) for kind, _ in operators))),
    }
