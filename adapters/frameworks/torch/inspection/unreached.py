"""The quantized layers of a TorchScript model that a run does not reach: in another branch, or another method."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import torch

from qconform.adapters.frameworks.torch.inspection.names import callers, frozen_graph
from qconform.adapters.inspection.records import UNREACHED, Node

#: A module that calls a quantized kernel: its path, the kernel, and the hashes of its packed weights.
PackedLayer = tuple[str, str, set[int]]


def packed_layers(model: torch.jit.ScriptModule) -> Iterator[PackedLayer]:
    others = (model._c._get_method(name).inlined_graph for name in model._c._method_names() if name != "forward")
    called: dict[str, str] = {}
    for graph in (frozen_graph(model) or model.inlined_graph, *others):
        for kernel, paths in callers(graph).items():
            if "quantized" in kernel and "pack" not in kernel:
                called = dict.fromkeys(paths, kernel) | called
    for path, module in model.named_modules():
        if path and path in called and (packed := set(map(hash, _packed(module)))):
            yield path, called[path], packed


def unreached(layers: Iterable[PackedLayer], used: Collection[int]) -> Iterator[Node]:
    """`used` has the hashes of the packed weights that the run handed to a kernel."""
    for path, kernel, packed in layers:
        if packed.isdisjoint(used):
            reason = f"{UNREACHED}: it is in another branch, or in another method than forward"
            yield Node(path, kernel, "unreached", [], [], unchecked=reason, hidden=True)


def _packed(module: Any) -> Iterator[torch.ScriptObject]:
    for inner in module.modules():
        for name in ("_packed_params", "param", "_packed_weight"):
            if inner._c.hasattr(name) and isinstance(found := inner._c.getattr(name), torch.ScriptObject):
                yield found
