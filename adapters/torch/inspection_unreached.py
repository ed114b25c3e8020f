"""The quantized layers of a TorchScript model that a run does not reach: in another branch, or another method."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import torch

from qconform.adapters.inspection import Node
from qconform.adapters.torch.inspection_names import callers, frozen_graph


def unreached(model: torch.jit.ScriptModule, used: Collection[int]) -> Iterator[Node]:
    """`used` has the hashes of the packed weights that the run handed to a kernel."""
    others = (model._c._get_method(name).inlined_graph for name in model._c._method_names() if name != "forward")
    called = {
        path: kernel
        for graph in (frozen_graph(model) or model.inlined_graph, *others)
        for kernel, paths in callers(graph).items()
        if "quantized" in kernel and "pack" not in kernel
        for path in paths
    }
    for path, module in model.named_modules():
        packed = [hash(item) for item in _packed(module)] if path and path in called else []
        if packed and not any(item in used for item in packed):
            reason = "no sample reached it: it is in another branch, or in another method than forward"
            yield Node(path, called[path], "unreached", [], [], unchecked=reason, hidden=True)


def _packed(module: Any) -> Iterator[torch.ScriptObject]:
    for inner in module.modules():
        for name in ("_packed_params", "param", "_packed_weight"):
            if inner._c.hasattr(name) and isinstance(found := inner._c.getattr(name), torch.ScriptObject):
                yield found
