"""Inspecting a user's model: a `.pt2` file on the variant `pt2e`, and a TorchScript file on an engine."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from qconform.adapters.api import Array, Call, Outputs, Unavailable
from qconform.adapters.frameworks.torch.inspection import scripted
from qconform.adapters.inspection.records import Excerpt, Outline, Trace
from qconform.adapters.inspection.wire import served


def _reader(call: Call) -> ModuleType:
    if call.variant != "pt2e":
        return scripted
    from qconform.adapters.frameworks.torch.inspection import exported  # torch.export is slow to import

    return exported


@served
def read(call: Call, path: str) -> Outline:
    outline: Outline = _reader(call).read(call, path)
    return outline


@served
def trace(call: Call, path: str, feeds: Outputs) -> Trace:
    found: Trace = _reader(call).trace(call, path, feeds)
    return found


@served
def trace_float(call: Call, path: str, feeds: Outputs, replaced: Outputs) -> Trace:
    found: Trace = _reader(call).float_tracer(call, path)(feeds, lambda name, y: replaced.get(name, y))
    return found


@served
def perturb(call: Call, path: str, feeds: Outputs, errors: Outputs, left_out: list[list[str]]) -> list[list[Array]]:
    tracer = _reader(call).float_tracer(call, path)

    def outputs(without: list[str]) -> list[Array]:
        found = tracer(feeds, lambda name, y: y + errors[name] if name in errors and name not in without else y)
        return [y.values for y in found.outputs.values()]

    return list(map(outputs, left_out))


@served
def excerpt(call: Call, path: str, feeds: Outputs, tensor: str) -> Excerpt:
    if call.variant == "pt2e":
        raise Unavailable("no layer of a .pt2 file is written on its own yet")
    return scripted.excerpt(call, path, feeds, tensor)


@served
def runner(call: Call, settings: dict[str, Any]) -> str:
    return f"""import torch


def run(path, inputs):
    torch.backends.quantized.engine = {call.variant!r}
    torch.set_num_threads(1)
    return torch.jit.load(path)(*map(torch.from_numpy, inputs)).numpy()
"""
