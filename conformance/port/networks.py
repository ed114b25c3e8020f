"""Two small networks with layers of real size, drawn at random and calibrated as a user's model would be."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.registry import OPS
from qconform.reference.tensors.kernels.convolution import Geometry, convolve
from qconform.spec.case import Case, Prepared

#: The saturating input is the ordinary one times this, so that many activations reach the ends of their range.
OVERDRIVE = 4
WEIGHTED = ("qconv2d", "qlinear")
OPS_IN_NETWORKS = ("quantize", *WEIGHTED, "qadd", "qavg_pool2d")


class Scheme(NamedTuple):
    """Weights are always symmetric int8. Activations are uint8 with a zero point, or symmetric int8."""

    dtype: str
    per_channel: bool

    def __str__(self) -> str:
        activations = "uint8" if self.dtype == "uint8" else "symmetric int8"
        return f"{activations} activations, int8 weights with a scale a {'channel' if self.per_channel else 'tensor'}"

    def grid(self, values: Array) -> tuple[float, int]:
        """The scale and the zero point that cover these values."""
        low, high = min(float(values.min()), 0), max(float(values.max()), 0)
        if self.dtype == "int8":
            return float(f32(max(-low, high) / 127)), 0
        scale = float(f32((high - low) / 255))
        return scale, round(-low / scale)


#: The most usual comes first.
SCHEMES = [Scheme(dtype, per_channel) for per_channel in (True, False) for dtype in ("uint8", "int8")]


@dataclass(eq=False)
class Layer:
    op: str
    #: By the name of the op's input, the layer that feeds it.
    fed_by: dict[str, "Layer"]
    #: Its output in float, on the ordinary input.
    floats: Array
    params: dict[str, Any] = field(default_factory=dict)
    w: Array | None = None
    bias: Array | None = None

    def grid(self, scheme: Scheme) -> tuple[float, int]:
        return self.fed_by["x"].grid(scheme) if self.op.endswith("pool2d") else scheme.grid(self.floats)

    def prepare(self, scheme: Scheme, tensors: Mapping["Layer", Array]) -> Prepared:
        """As a case, fed from `tensors`. The first layer finds the network's input there under itself."""
        scale, zero_point = self.grid(scheme)
        params, inputs = self.params | {"dtype": scheme.dtype}, {}
        if not self.fed_by:
            params |= {"scale": scale, "zero_point": zero_point}
            inputs["x"] = tensors[self]
        elif not self.op.endswith("pool2d"):
            params |= {"y_scale": scale, "y_zero_point": zero_point}
        if self.op == "qadd" and scheme.dtype == "uint8":
            params["relu"] = False  # the grid after a ReLU starts at 0, so converters drop it
        for name, layer in self.fed_by.items():
            params[f"{name}_scale"], params[f"{name}_zero_point"] = layer.grid(scheme)
            inputs[name] = tensors[layer]
        if self.w is not None and self.bias is not None:
            axes = tuple(range(int(scheme.per_channel), self.w.ndim))
            w_scale = f32(np.abs(self.w).max(axes, keepdims=True) / 127)
            params["w_scale"] = w_scale.ravel().tolist() if scheme.per_channel else w_scale.item()
            inputs["w"] = np.rint(self.w / w_scale)
            inputs["bias"] = np.rint(self.bias / (params["x_scale"] * w_scale.ravel()))
            inputs["x"] = inputs["x"].reshape(-1, self.w.shape[1]) if self.op == "qlinear" else inputs["x"]
        return Case(Path("network"), self.op, OPS[self.op], params, {}).given(params | inputs)


class Network:
    def __init__(self, title: str, x: Array, random: np.random.Generator) -> None:
        self.title, self._random = title, random
        self.layers = [Layer("quantize", {}, f32(x))]

    def run(
        self, scheme: Scheme, saturating: bool, compute: Callable[[Layer, Prepared], Array]
    ) -> Iterator[tuple[Layer, Prepared, Array]]:
        """Each layer is fed what `compute` gave for the layers before it."""
        tensors = {self.layers[0]: self.layers[0].floats * (OVERDRIVE if saturating else 1)}
        for layer in self.layers:
            prepared = layer.prepare(scheme, tensors)
            tensors[layer] = compute(layer, prepared)
            yield layer, prepared, tensors[layer]

    def conv(self, x: Layer, out: int, size: int, stride: int = 1, groups: int = 1, relu: bool = True) -> Layer:
        w, bias = self._weights(out, x.floats.shape[1] // groups, size, size)
        params = {"stride": stride, "padding": size // 2, "groups": groups}
        sums = convolve(x.floats, w, Geometry.of(stride, size // 2, 1, groups))
        return self._then("qconv2d", {"x": x}, sums + bias[:, None, None], relu, params, w, bias)

    def linear(self, x: Layer, out: int, relu: bool = False) -> Layer:
        rows = x.floats.reshape(len(x.floats), -1)
        w, bias = self._weights(out, rows.shape[1])
        return self._then("qlinear", {"x": x}, rows @ w.T + bias, relu, {}, w, bias)

    def add(self, a: Layer, b: Layer, relu: bool = False) -> Layer:
        return self._then("qadd", {"a": a, "b": b}, a.floats + b.floats, relu, {})

    def average(self, x: Layer) -> Layer:
        self.layers.append(Layer("qavg_pool2d", {"x": x}, x.floats.mean((2, 3), keepdims=True)))
        return self.layers[-1]

    def _then(
        self, op: str, fed_by: dict[str, Layer], floats: Array, relu: bool, params: dict[str, Any], *weights: Array
    ) -> Layer:
        floats = f32(np.maximum(floats, 0) if relu else floats)
        self.layers.append(Layer(op, fed_by, floats, params | {"relu": relu}, *weights))
        return self.layers[-1]

    def _weights(self, out: int, channels: int, *window: int) -> tuple[Array, Array]:
        """Heavy-tailed, as trained weights are. A filter on an image treats its three colours much alike."""
        w = self._random.laplace(size=(out, channels, *window))
        if channels == 3:
            w = (w + 2 * self._random.laplace(size=(out, 1, *window))) / np.sqrt(5)
        return f32(w / np.sqrt(w[0].size)), f32(self._random.normal(0, 0.1, out))


def convolutional(seed: int) -> Network:
    """Blocks of a ResNet and of a MobileNet, on an image that has even areas and edges."""
    random = np.random.default_rng(seed)
    areas = random.uniform(-2, 2, (1, 1, 14, 14)) + random.normal(0, 0.3, (1, 3, 14, 14))
    image = np.clip(areas.repeat(8, 2).repeat(8, 3) + random.normal(0, 0.2, (1, 3, 112, 112)), -2.1, 2.6)
    network = Network("a CNN", image, random)
    x = network.conv(network.layers[0], 32, 7, stride=2)
    for channels in (64, 128, 256):
        x = network.conv(x, channels, 3, stride=2)
        x = network.add(x, network.conv(network.conv(x, channels, 3), channels, 3, relu=False), relu=True)
    wide = network.conv(network.conv(x, 1024, 1), 1024, 3, groups=1024)
    x = network.add(x, network.conv(wide, 256, 1, relu=False))
    network.linear(network.average(x), 1000)
    return network


def feed_forward(seed: int) -> Network:
    """The projections of a small transformer, with their residual sums."""
    random = np.random.default_rng(seed)
    network = Network("a transformer's feed-forward layers", random.normal(size=(72, 384)), random)
    x = network.layers[0]
    for _ in range(3):
        x = network.add(x, network.linear(network.linear(x, 1536, relu=True), 384))
    return network
