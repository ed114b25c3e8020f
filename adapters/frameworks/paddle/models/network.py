"""A described model as Paddle layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import paddle
from paddle import nn

from qconform.adapters.arguments.models import INPUT, Layer
from qconform.adapters.frameworks.paddle.models.layers import batch_norm, weighted


class Add(nn.Layer):  # type: ignore[misc]
    """The workflow quantizes a sum only if it is `marked`, as a layer of `paddle.nn.quant`."""

    def __init__(self, marked: bool, relu: bool) -> None:
        super().__init__()
        self.add, self.after = nn.quant.add() if marked else None, nn.Sequential(*[nn.ReLU()] * relu)

    def forward(self, x: paddle.Tensor, skip: paddle.Tensor) -> paddle.Tensor:
        return self.after(x + skip if self.add is None else self.add(x, skip))


class Product(nn.Layer):  # type: ignore[misc]
    """A batch of weight matrices times the input."""

    def __init__(self, layer: Layer, matmul: nn.Layer) -> None:
        super().__init__()
        self.matmul, self.weight = matmul, self._parameter(layer.tensors["w"])
        self.bias = self._parameter(layer.tensors["bias"][:, None]) if layer.bias else None

    def _parameter(self, values: Any) -> paddle.Tensor:
        return self.create_parameter(values.shape, default_initializer=nn.initializer.Assign(values))

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        y = self.matmul(self.weight, x)
        return y if self.bias is None else y + self.bias


class _Matmul(nn.Layer):  # type: ignore[misc]
    def forward(self, w: paddle.Tensor, x: paddle.Tensor) -> paddle.Tensor:
        return paddle.matmul(w, x)


class Network(nn.Layer):  # type: ignore[misc]
    """One block a layer. No workflow finds a product of matrices, so its quantized layer comes from `matmul`."""

    def __init__(self, model: list[Layer], marked: bool = False, matmul: Callable[[], nn.Layer] = _Matmul) -> None:
        super().__init__()
        names = [INPUT, *(layer.name for layer in model)]
        self._skips = [names.index(layer.skip) if layer.skip else None for layer in model]
        self.blocks = nn.LayerList(
            Add(marked, layer.relu) if layer.skip else nn.Sequential(*_parts(layer, matmul)) for layer in model
        )

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        earlier = [x]
        for index, block in enumerate(self.blocks):
            skip = self._skips[index]
            earlier.append(block(earlier[-1]) if skip is None else block(earlier[-1], earlier[skip]))
        return earlier[-1]


def _parts(layer: Layer, matmul: Callable[[], nn.Layer]) -> list[nn.Layer]:
    if layer.has_weights:
        main = Product(layer, matmul()) if layer.type == "batch_matmul" else weighted(layer.weighted)
        norms = [batch_norm(layer.norm, linear=layer.type == "linear")] if layer.batch_norm else []
        return [main, *norms, *[nn.ReLU()] * layer.relu]
    if layer.type == "prelu":
        return [nn.PReLU(init=float(layer.tensors["slope"][0]))]
    plain = {"max_pool": nn.MaxPool2D(layer.kernel), "flatten": nn.Flatten(), "sigmoid": nn.Sigmoid()}
    return [plain[layer.type] if layer.type in plain else nn.LeakyReLU(layer.slope)]


def within(module: nn.Layer, *kinds: type) -> list[Any]:
    return [part for part in module.sublayers() if isinstance(part, kinds)]


def batch_norms(module: nn.Layer) -> list[Any]:
    return within(module, nn.BatchNorm1D, nn.BatchNorm2D)


def input_spec(shape: tuple[int | None, ...]) -> list[Any]:
    return [paddle.static.InputSpec(list(shape), "float32")]
