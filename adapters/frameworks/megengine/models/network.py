"""A described model as MegEngine modules. Their container matters: `quantize_qat` leaves a root module as it is."""

from __future__ import annotations

import megengine
import megengine.functional as F
import megengine.module as M

from qconform.adapters.api import Array, supported_if
from qconform.adapters.arguments.models import INPUT, Layer
from qconform.adapters.frameworks.megengine.models.layers import batch_norm, filled, weighted


class InFloat(M.Module):  # type: ignore[misc]
    """A layer that has no quantized form, between stubs."""

    def __init__(self, inner: M.Module) -> None:
        super().__init__()
        self.dequant, self.inner, self.quant = M.DequantStub(), inner, M.QuantStub()

    def forward(self, x: megengine.Tensor) -> megengine.Tensor:
        return self.quant(self.inner(self.dequant(x)))


class Flatten(M.Module):  # type: ignore[misc]
    def forward(self, x: megengine.Tensor) -> megengine.Tensor:
        return F.flatten(x, 1)


class Network(M.Module):  # type: ignore[misc]
    def __init__(self, model: list[Layer]) -> None:
        super().__init__()
        names = [INPUT, *(layer.name for layer in model)]
        self._skips = [names.index(layer.skip) if layer.skip else None for layer in model]
        self.quant, self.dequant = M.QuantStub(), M.DequantStub()
        self.blocks = [_block(layer) for layer in model]

    def forward(self, x: megengine.Tensor) -> megengine.Tensor:
        return self.dequant(self.each(x)[-1])

    def each(self, x: megengine.Tensor) -> list[megengine.Tensor]:
        """The quantized input, and the output of each layer."""
        values = [self.quant(x)]
        for block, skip in zip(self.blocks, self._skips, strict=True):
            if isinstance(block, M.BatchMatMulActivation):
                values.append(F.expand_dims(block(F.squeeze(values[-1], 0)), 0))
            else:
                values.append(block(values[-1]) if skip is None else block(values[-1], values[skip]))
        return values


def check_batch(model: list[Layer], x: Array) -> None:
    has_product = any(layer.type == "batch_matmul" for layer in model)
    supported_if(not has_product or x.shape[1] == 1, "its batched product takes one sample, a batch of matrices")


def _block(layer: Layer) -> M.Module:
    if layer.type == "batch_matmul":
        mode = "relu" if layer.relu else "identity"
        product = M.BatchMatMulActivation(layer.shape[0], layer.tensors["w"].shape[2], layer.outputs, layer.bias, mode)
        return filled(product, weight=layer.tensors["w"], bias=layer.tensors.get("bias"))
    if layer.has_weights:
        return _fused(layer)
    if layer.type == "add":
        return M.Elemwise("fuse_add_relu" if layer.relu else "add")
    if layer.type == "prelu":
        return InFloat(M.PReLU(init=float(layer.tensors["slope"][0])))
    if layer.type == "leaky_relu":
        return InFloat(M.LeakyReLU(layer.slope))
    return {"max_pool": M.MaxPool2d(layer.kernel), "flatten": Flatten(), "sigmoid": M.Elemwise("sigmoid")}[layer.type]


def _fused(layer: Layer) -> M.Module:
    plain, linear = layer.weighted, layer.type == "linear"
    rank = "1d" * layer.batch_norm if linear else "2d"
    kind = getattr(M, f"{'Linear' if linear else 'Conv'}{'Bn' * layer.batch_norm}{'Relu' * layer.relu}{rank}")
    module = kind(plain.inputs, plain.outputs, bias=layer.bias, **({} if linear else plain.window))
    if not layer.batch_norm:
        return filled(module, weight=plain.w, bias=plain.bias)
    setattr(module, "linear" if linear else "conv", weighted(plain))
    module.bn = batch_norm(layer.norm, linear=linear)
    return module
