"""A described model as torch modules."""

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn.quantized import FloatFunctional

from qconform.adapters.api import supported_if
from qconform.adapters.arguments.models import INPUT, Layer
from qconform.adapters.frameworks.torch.models.layers import batch_norm, weighted


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, *parts: nn.Module) -> None:
        super().__init__()
        self.parts = nn.Sequential(*parts)

    def forward(self, earlier: list[torch.Tensor]) -> torch.Tensor:
        return self.parts(earlier[-1])


class Add(nn.Module):  # type: ignore[misc]
    def __init__(self, skip: int, relu: bool) -> None:
        super().__init__()
        self.skip, self.relu, self.functional = skip, relu, FloatFunctional()

    def forward(self, earlier: list[torch.Tensor]) -> torch.Tensor:
        if self.relu:
            return self.functional.add_relu(earlier[-1], earlier[self.skip])
        return self.functional.add(earlier[-1], earlier[self.skip])


class Network(nn.Module):  # type: ignore[misc]
    """One block a layer. Without `stubs`, whoever prepares the model adds its own."""

    def __init__(self, model: list[Layer], stubs: bool = True) -> None:
        super().__init__()
        names = [INPUT, *(layer.name for layer in model)]
        self.quant = quantization.QuantStub() if stubs else nn.Identity()
        self.blocks = nn.ModuleList(
            Add(names.index(layer.skip), layer.relu) if layer.skip else Block(*_parts(layer)) for layer in model
        )
        self.dequant = quantization.DeQuantStub() if stubs else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        earlier = [self.quant(x)]
        for block in self.blocks:
            earlier.append(block(earlier))
        return self.dequant(earlier[-1])


def _parts(layer: Layer) -> list[nn.Module]:
    supported_if(layer.type != "batch_matmul", "it has no quantized module for a batch of weight matrices")
    if layer.has_weights:
        norms = [batch_norm(layer.norm, linear=layer.type == "linear")] if layer.batch_norm else []
        return [weighted(layer.weighted), *norms, *[nn.ReLU()] * layer.relu]
    if layer.type == "prelu":
        return [nn.PReLU(init=float(layer.tensors["slope"][0]))]
    plain = {"max_pool": nn.MaxPool2d(layer.kernel), "flatten": nn.Flatten(), "sigmoid": nn.Sigmoid()}
    return [plain.get(layer.type) or nn.LeakyReLU(layer.slope)]


def to_fuse(model: list[Layer], prefix: str = "") -> list[list[str]]:
    """The names of the modules of each layer that has several."""
    for layer in model:
        fusable = not (layer.type == "linear" and layer.batch_norm and layer.relu)
        supported_if(fusable, "it has no fused module for a linear layer with a batch norm and a ReLU")
    counts = (1 + layer.batch_norm + layer.relu if layer.has_weights else 1 for layer in model)
    return [[f"{prefix}blocks.{index}.parts.{part}" for part in range(n)] for index, n in enumerate(counts) if n > 1]
