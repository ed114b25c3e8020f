"""A described model as a functional Keras model, with its channels last."""

from __future__ import annotations

import tf_keras
from tf_keras import layers

from qconform.adapters.arguments.models import INPUT, Layer
from qconform.adapters.frameworks.tensorflow.models.layers import batch_norm, weighted


def float_model(model: list[Layer], sample: tuple[int, ...], fuse: bool = True) -> tf_keras.Model:
    """With `fuse`, a ReLU right after a weighted layer is that layer's `activation`, and no layer of its own."""
    y = start = tf_keras.Input((*sample[1:], sample[0]))
    outputs = {INPUT: start}
    for layer in model:
        for part in _parts(layer, len(y.shape) - 1, fuse):
            y = part([y, outputs[layer.skip]] if isinstance(part, layers.Add) else y)
        outputs[layer.name] = y
    return tf_keras.Model(start, y)


def owner(part: layers.Layer) -> str:
    """The name of the described layer that a Keras layer, wrapped or not, is a part of."""
    name, _, role = getattr(part, "layer", part).name.partition("-")
    return name if role else INPUT


def _parts(layer: Layer, rank: int, fuse: bool) -> list[layers.Layer]:
    def named(role: str) -> dict[str, str]:
        return {"name": f"{layer.name}-{role}"}

    fused = layer.relu and layer.has_weights and fuse and not layer.batch_norm
    parts = []
    if layer.padding:
        parts.append(layers.ZeroPadding2D(layer.padding, **named("padding")))
    if layer.type == "flatten" and rank > 1:
        parts.append(layers.Permute((rank, *range(1, rank)), **named("channels_first")))
    if layer.has_weights:
        parts.append(_weighted(layer, activation="relu" if fused else None, **named("main")))
    else:
        parts.append(_unweighted(layer, rank, **named("main")))
    if layer.batch_norm:
        parts.append(batch_norm(layer.norm, **named("norm")))
    if layer.relu and not fused:
        parts.append(layers.ReLU(**named("relu")))
    return parts


def _weighted(layer: Layer, activation: str | None, name: str) -> layers.Layer:
    if layer.type != "batch_matmul":
        return weighted(layer.weighted, activation=activation, name=name)
    matrices, outputs, columns = layer.shape
    bias = [layer.tensors["bias"].reshape(-1, 1, 1)] if layer.bias else []
    return layers.EinsumDense(
        "bicm,moi->bocm",
        (outputs, columns, matrices),
        activation,
        bias_axes="o" if layer.bias else None,
        weights=[layer.tensors["w"], *bias],
        name=name,
    )


def _unweighted(layer: Layer, rank: int, name: str) -> layers.Layer:
    if layer.type == "prelu":
        slope = layer.tensors["slope"].reshape([1] * rank)
        return layers.PReLU(shared_axes=list(range(1, rank + 1)), weights=[slope], name=name)
    if layer.type == "leaky_relu":
        return layers.LeakyReLU(layer.slope, name=name)
    if layer.type == "max_pool":
        return layers.MaxPooling2D(layer.kernel, name=name)
    if layer.type == "sigmoid":
        return layers.Activation("sigmoid", name=name)
    return layers.Add(name=name) if layer.skip else layers.Flatten(name=name)
