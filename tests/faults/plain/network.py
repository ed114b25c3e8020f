"""A whole model in float32: plain, with fake quantizers, and converted to integers."""

import copy
import math
from types import SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from faults.plain.base import F, Plain, wide

DEFAULTS = {"batch_norm": False, "relu": False, "skip": "", "padding": 0}
MOVING_AVERAGE = 1


class Network(Plain):
    """All that a checkpoint holds is in `state`. A pass leaves what it computed in `trace`, by the names of outputs."""

    momentum = None
    highest, heaviest = 255, 127

    def build(self, stage, factor=1):
        """The model of the stage `float`, `off` or `on`."""
        self.stage, self.training = stage, True
        self.model, tensors, start = [SimpleNamespace(**DEFAULTS | layer) for layer in self.layers], {}, 0
        for layer in self.model:
            for name, shape in layer.tensors.items():
                part = self.weights[start : start + math.prod(shape)]
                tensors[f"{layer.name}.{name}"], start = part.reshape(shape) * F(factor), start + math.prod(shape)
        self.state = {"tensors": tensors, "ranges": {}, "weight_scales": {}, "disabled": set(), "frozen": False}

    @property
    def weighted(self):
        return [layer for layer in self.model if "w" in layer.tensors]

    def tensor(self, layer, name):
        return self.state["tensors"].get(f"{layer.name}.{name}", F(0))

    def by_channel(self, values, like):
        return self.along(values, 1, like.ndim)

    # Quantizers.

    def quantizes(self, place):
        return self.stage == "on"

    def observes(self, place):
        return self.training and place not in self.state["disabled"]

    def old_share(self):
        return 0.9 if self.momentum is None else self.momentum

    def extremes(self, values):
        return F([values.min(), values.max()])

    def average(self, old, new):
        return new if old is None else F(self.old_share()) * old + F(1 - self.old_share()) * new

    def grid(self, place):
        low, high = self.state["ranges"][place]
        low, high = min(low, F(0)), max(high, F(0))
        scale = max((high - low) / F(self.highest), F(1e-30))
        return scale, np.rint(-low / scale)

    def codes(self, values, scale, zero_point, low, high):
        return self.clamp(self.round(values * (1 / scale)) + zero_point, low, high)

    def fake_quantize(self, values, scale, zero_point, low, high):
        return F((self.codes(values, scale, zero_point, low, high) - zero_point) * scale)

    def note(self, place, scale, zero_point, scheme=None):
        self.trace |= {f"{place}_scale": F(scale), f"{place}_zero_point": np.broadcast_to(zero_point, np.shape(scale))}
        self.trace |= {f"{place}_scheme": wide(scheme)} if scheme else {}

    def observe(self, place, values):
        ranges = self.state["ranges"]
        if self.observes(place) or place not in ranges:
            ranges[place] = self.average(ranges.get(place), self.extremes(values))

    def activation(self, place, values):
        if not self.quantizes(place):
            return values
        self.observe(place, values)
        self.note(place, *self.grid(place), [0, self.highest, 0, 0, MOVING_AVERAGE, self.old_share()])
        self.unrounded[place] = values
        return self.fake_quantize(values, *self.grid(place), 0, self.highest)

    def weight_scale(self, w):
        return np.abs(w).reshape(len(w), -1).max(1) / F(self.heaviest)

    def quantized_weights(self, layer, w):
        place, scales = f"{layer.name}.w", self.state["weight_scales"]
        if not self.quantizes(place):
            self.trace |= {place: w} if self.stage == "on" else {}
            return w
        if self.training or place not in scales:
            scales[place] = self.weight_scale(w)
        self.note(place, scales[place], 0, [-self.heaviest, self.heaviest, 1, 1, MOVING_AVERAGE, 0])
        self.trace[place] = self.fake_quantize(
            w, self.along(scales[place], 0, w.ndim), 0, -self.heaviest, self.heaviest
        )
        return self.trace[place]

    # Layers.

    def product(self, layer, x, w, fill=0):
        if layer.type == "linear":
            return x @ w.T
        padded = np.pad(x, [(0, 0), (0, 0), *[(layer.padding,) * 2] * 2], constant_values=fill)
        windows = sliding_window_view(padded, w.shape[2:], (2, 3))[:, :, :: layer.stride, :: layer.stride]
        parts = zip(np.split(windows, layer.groups, 1), np.split(w, layer.groups), strict=True)
        return np.concatenate([np.einsum("nchwij,ocij->nohw", *part) for part in parts], 1)

    def gain(self, layer):
        if not layer.batch_norm:
            return F(1)
        return self.tensor(layer, "gamma") / np.sqrt(self.tensor(layer, "running_var") + F(1e-5))

    def folded_weights(self, layer):
        w = self.tensor(layer, "w")
        return w * self.along(self.gain(layer), 0, w.ndim)

    def folded_bias(self, layer):
        centred = self.tensor(layer, "bias") - self.tensor(layer, "running_mean")
        return centred * self.gain(layer) + self.tensor(layer, "beta") + np.zeros(layer.outputs, F)

    def uses_batch_statistics(self):
        return self.training and not self.state["frozen"]

    def unfolded(self, layer, y):
        return y / self.by_channel(self.gain(layer), y) + self.by_channel(self.tensor(layer, "bias"), y)

    def kept_variance(self, variance, count):
        return variance * F(count / (count - 1))

    def update(self, name, new):
        self.state["tensors"][name] = F(0.9) * self.state["tensors"][name] + F(0.1) * new

    def normalized(self, layer, z):
        axes = (0, *range(2, z.ndim))
        mean, variance = z.mean(axes), z.var(axes)
        self.update(f"{layer.name}.running_mean", mean)
        self.update(f"{layer.name}.running_var", self.kept_variance(variance, z[:, 0].size))
        gain = self.tensor(layer, "gamma") / np.sqrt(variance + F(1e-5))
        centred = z - self.by_channel(mean, z)
        return centred * self.by_channel(gain, z) + self.by_channel(self.tensor(layer, "beta"), z)

    def weighted_layer(self, layer, x):
        w = self.quantized_weights(layer, self.folded_weights(layer))
        self.operands[layer.name], y = (x, w), self.product(layer, x, w)
        if layer.batch_norm and self.uses_batch_statistics():
            y = self.normalized(layer, self.unfolded(layer, y))
        else:
            y = y + self.by_channel(self.folded_bias(layer), y)
        for name in ("running_mean", "running_var") * layer.batch_norm:
            self.trace[f"{layer.name}.{name}"] = self.tensor(layer, name)
        return y

    def finished(self, layer, y):
        return self.activation(f"{layer.name}.y", np.maximum(y, 0) if layer.relu else y)

    def flattened(self, layer, x):
        return x.reshape(len(x), -1)

    def forward(self, x):
        self.trace, self.unrounded, self.operands = {}, {}, {}
        values = {"input": (x := self.activation("input.y", x))}
        self.trace |= {"input.y": x} if "input.y_scale" in self.trace else {}
        for layer in self.model:
            if layer.type == "flatten":
                x = self.flattened(layer, x)
            else:
                x = self.finished(layer, x + values[layer.skip] if layer.skip else self.weighted_layer(layer, x))
            values[layer.name] = self.trace[f"{layer.name}.y"] = x
        if self.stage == "on":
            self.trace |= {
                f"{layer.name}.quantized": int(f"{layer.name}.w_scale" in self.trace) for layer in self.weighted
            }
        return x

    def traces(self, batches):
        """Train on all but the last, and evaluate on that."""
        for index, batch in enumerate(batches):
            self.training = index < len(batches) - 1
            self.forward(batch)
            yield self.trace

    def checkpoint(self):
        return copy.deepcopy(self.state)

    def reload(self):
        saved = self.checkpoint()
        self.build(self.stage, factor=0.5)
        self.state |= saved

    # The converted model: a dictionary of codes and parameters, which is all that its kernels read.

    def converted_grid(self, place):
        return self.grid(place)

    def converted_weights(self, layer):
        w, place = self.folded_weights(layer), f"{layer.name}.w"
        scale = self.state["weight_scales"].get(place, self.weight_scale(w))
        return self.codes(w, self.along(scale, 0, w.ndim), 0, -self.heaviest, self.heaviest), scale

    def integer_bias(self, layer, x_scale, w_scale):
        return np.rint(self.folded_bias(layer) / (wide(x_scale) * w_scale))

    def on_integers(self, layer):
        return True

    def convert(self):
        file, source = {place: self.converted_grid(place) for place in self.state["ranges"]}, "input.y"
        for layer in self.model:
            if "w" in layer.tensors:
                _, scale = file[f"{layer.name}.w"] = self.converted_weights(layer)
                file[f"{layer.name}.bias"] = self.integer_bias(layer, file[source][0], scale)
            source = f"{layer.name}.y" if f"{layer.name}.y" in file else source
        return file

    def integer_sums(self, layer, codes, zero_point, w):
        return self.product(layer, wide(codes) - zero_point, wide(w))

    def integer_sum(self, first, second):
        """Each operand is its codes, scale and zero point."""
        return sum((codes - zero_point) * wide(scale) for codes, scale, zero_point in (first, second))

    def integer_flattened(self, codes):
        return codes.reshape(len(codes), -1)

    def requantized(self, layer, real, scale, zero_point):
        return self.codes(real, wide(scale), zero_point, zero_point if layer.relu else 0, self.highest)

    def integer_layer(self, layer, file, codes, scale, zero_point):
        (w, w_scale), bias = file[f"{layer.name}.w"], file[f"{layer.name}.bias"]
        step, sums = wide(scale) * w_scale, self.integer_sums(layer, codes, zero_point, w)
        self.note(f"{layer.name}.w", w_scale, 0)
        self.trace[f"{layer.name}.w"] = F(w * self.along(w_scale, 0, w.ndim))
        self.trace |= {f"{layer.name}.bias": F(bias * step), f"{layer.name}.integer": int(self.on_integers(layer))}
        return (sums + self.by_channel(bias, sums)) * self.by_channel(step, sums)

    def infer(self, file, x):
        def leave(name, codes, scale, zero_point):
            values[name], self.trace[f"{name}.y"] = (codes, scale, zero_point), F((codes - zero_point) * scale)
            if f"{name}.y" in file:
                self.note(f"{name}.y", scale, zero_point)
            return values[name]

        self.trace, values = {}, {}
        latest = leave("input", self.codes(x, *file["input.y"], 0, self.highest), *file["input.y"])
        for layer in self.model:
            if layer.type == "flatten":
                latest = leave(layer.name, self.integer_flattened(latest[0]), *latest[1:])
                continue
            is_sum, grid = bool(layer.skip), file[f"{layer.name}.y"]
            real = self.integer_sum(latest, values[layer.skip]) if is_sum else self.integer_layer(layer, file, *latest)
            latest = leave(layer.name, self.requantized(layer, real, *grid), *grid)
        return self.trace[f"{self.model[-1].name}.y"]
