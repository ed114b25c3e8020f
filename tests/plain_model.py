"""Quantization-aware training in float32, written apart from the reference, with a switch for each planted fault."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qconform.adapters.models import describe_model, grid, scheme, staged, with_quantized_flags

F = np.float32


def product(layer, x, w):
    if layer.type == "linear":
        return x @ w.T
    pad = [(0, 0), (0, 0), *[(layer.padding,) * 2] * 2]
    windows = sliding_window_view(np.pad(x, pad), w.shape[2:], (2, 3))[:, :, :: layer.stride, :: layer.stride]
    parts = zip(np.split(windows, layer.groups, 1), np.split(w, layer.groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *part) for part in parts], 1)


def rounded(x, scale, zero, low, high):
    """Ties go away from zero, and the scale is inverted: neither may matter."""
    steps = x * (1 / scale)
    return F((np.clip(np.trunc(steps + np.copysign(F(0.5), steps)) + zero, low, high) - zero) * scale)


class PlainModel:
    def __init__(self, layers, weights, quantized, fault="", at=""):
        self.model, self.quantized, self.fault, self.at = describe_model(layers, weights), quantized, fault, at
        self.ranges, self.scales = {}, {}

    def has(self, fault, name):
        return (self.fault, self.at) == (fault, name)

    def activation(self, name, y, training, trace):
        if self.quantized and not self.has("no-quantizer", name):
            if training or self.has("observes-in-evaluation", name):
                ends = F([y.min(), y.max()])
                old = F(0.1 if self.has("momentum-swapped", name) else 0.9)
                self.ranges[name] = old * self.ranges.get(name, ends) + (1 - old) * ends
            low, high = min(self.ranges[name][0], F(0)), max(self.ranges[name][1], F(0))
            scale = F((high - low) / F(255))
            y = rounded(y, scale, zero := np.rint(-low / scale), 0, 255)
            trace |= grid(f"{name}.y", scale, zero)
            trace[f"{name}.y_scheme"] = scheme(0, 255, symmetric=False, tracking="ema", momentum=0.9)
        if name != "input" or self.quantized:
            trace[f"{name}.y"] = y
        return y

    def weighted(self, layer, x, training, converted, trace):
        name, tensors = layer.name, layer.tensors
        w, along = tensors["w"], (-1, *[1] * (x.ndim - 2))
        bias = tensors.get("bias", np.zeros(len(w), F))
        factor = tensors["gamma"] / np.sqrt(tensors["running_var"] + F(1e-5)) if layer.batch_norm else np.ones(1, F)
        w = w * factor.reshape(-1, *[1] * (w.ndim - 1))
        if self.quantized:
            if training:
                self.scales[name] = np.abs(w).max(tuple(range(1, w.ndim)), keepdims=True) / F(127)
            scale = self.scales[name] * F(127 / 127.3 if converted and self.has("converted-scale", name) else 1)
            w = trace[f"{name}.w"] = rounded(w, scale, 0, -127, 127)
            trace |= grid(f"{name}.w", scale, 0, len(w))
            trace[f"{name}.w_scheme"] = scheme(-127, 127, symmetric=True, per_channel=True, tracking="ema")
        y = product(layer, x, w)
        if layer.batch_norm and training:
            y = y / factor.reshape(along) + bias.reshape(along)
            axes, count = (0, *range(2, y.ndim)), y[:, 0].size
            mean, variance = y.mean(axes), y.var(axes)
            for key, new in (("running_mean", mean), ("running_var", variance * F(count / (count - 1)))):
                tensors[key] = F(0.9) * tensors[key] + F(0.2 if self.has("statistics", name) else 0.1) * new
            scaled = tensors["gamma"] / np.sqrt(variance + F(1e-5))
            y = (y - mean.reshape(along)) * scaled.reshape(along) + tensors["beta"].reshape(along)
        else:
            if layer.batch_norm:
                bias = (bias - tensors["running_mean"]) * factor + tensors["beta"]
            bias = bias * F(not (converted and self.has("bias-dropped", name)))
            y = y + bias.reshape(along)
            if converted:
                trace |= {f"{name}.bias": bias, f"{name}.integer": np.array(int(not self.has("float-kernel", name)))}
        if layer.batch_norm and not converted:
            trace |= {f"{name}.{key}": tensors[key] for key in ("running_mean", "running_var")}
        return y

    def trace(self, x, training, converted=False):
        trace = {}
        values = {"input": (x := self.activation("input", x, training, trace))}
        for layer in self.model:
            if layer.type == "flatten":
                x = trace[f"{layer.name}.y"] = x.reshape(len(x), -1)
                if self.fault == "shared-quantizer" and self.quantized:
                    self.ranges[layer.name] = self.ranges[self.at]
                    x = self.activation(layer.name, x, training, trace)
                    self.ranges[self.at] = self.ranges[layer.name]
                continue
            x = self.weighted(layer, x, training, converted, trace) if layer.has_weights else x + values[layer.skip]
            if layer.relu and not (converted and self.has("relu-dropped", layer.name)):
                x = np.maximum(x, 0)
            x = values[layer.name] = self.activation(layer.name, x, training, trace)
        return {name: value for name, value in trace.items() if not (converted and name.endswith("_scheme"))}

    def trace_converted(self, x):
        return self.trace(x, False, converted=True)


def float_model_as_quantized(layers, weights, x):
    """Reports the float model for every stage, and claims that it is quantized."""
    outputs = {}
    for stage in ("float", "off", "on"):
        plain = PlainModel(layers, weights, quantized=False)
        traces = [plain.trace(batch, index < len(x) - 1) for index, batch in enumerate(x)]
        claims = {name: np.array(1) for name in with_quantized_flags(plain.model, {})} if stage == "on" else {}
        outputs |= staged(stage, [trace | claims for trace in traces])
    return outputs | staged("int8", [plain.trace_converted(x[-1])])
