"""Running a user's TorchScript model, and watching each call that it makes to the dispatcher.

Nothing in the model is changed, so control flow works and the kernels are the ones that it always runs.
"""

from __future__ import annotations

import zipfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from qconform.adapters.api import Array, Call, Outputs, Unavailable, Unsupported
from qconform.adapters.frameworks.torch import select
from qconform.adapters.frameworks.torch.inspection.alone import alone
from qconform.adapters.frameworks.torch.inspection.dispatch import Dispatch, as_tensor
from qconform.adapters.frameworks.torch.inspection.layers import (
    Onward,
    as_outputs,
    describe,
    hand_on,
    holds_codes,
    role,
)
from qconform.adapters.frameworks.torch.inspection.names import callers, name_nodes
from qconform.adapters.frameworks.torch.inspection.unreached import PackedLayer, packed_layers, unreached
from qconform.adapters.inspection.records import MOVE, Excerpt, Node, Outline, Port, Trace, disturbance, has_nan

_TRANSPOSED = ("quantized::conv_transpose1d", "quantized::conv_transpose2d")


def read(call: Call, path: str) -> Outline:
    """A traced model remembers the shapes and types that it was traced with."""
    with zipfile.ZipFile(path) as archive:
        if not any(name.endswith("/constants.pkl") for name in archive.namelist()):
            raise ValueError("it comes from torch.save, not from torch.jit.save")
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} fails its checksum")
    model, ports = _load(call, path, _restore_shapes=True), []
    for argument, value in list(zip(model.forward.schema.arguments, model.graph.inputs(), strict=True))[1:]:
        if not isinstance(kind := value.type(), torch.TensorType):
            if argument.has_default_value():
                break
            raise TypeError(f"its forward takes {argument.name} as {kind}, and only tensors can be given")
        dtype = kind.dtype() and str(kind.dtype()).removeprefix("torch.")
        ports.append(Port(argument.name, dtype, kind.sizes(), example=dtype is not None))
    kernels = callers(model.inlined_graph)
    return Outline(ports, quantized=any("quantiz" in kernel for kernel in kernels) or _stores_codes(model))


def _stores_codes(model: torch.jit.ScriptModule) -> bool:
    return any(map(holds_codes, (*model.parameters(), *model.buffers())))


def trace(call: Call, path: str, feeds: Outputs) -> Trace:
    model = _load(call, path)
    untouched = _run(model, _tensors(feeds))
    transposed = _transposed_weights(call, model, path, feeds)

    def described(node: Node, dispatch: Dispatch) -> None:
        if transposed is not None and dispatch.kernel in _TRANSPOSED:
            if isinstance(transposed, str):
                raise Unsupported(f"FBGEMM may not unpack its weights, and QNNPACK cannot show them: {transposed}")
            dispatch.arguments["packed_weight"] = transposed.pop(0)
        describe(call, node, dispatch)

    watcher = _Watcher(_tensors(feeds), None, described)
    with watcher:
        watched = _run(model, watcher.inputs)
    packed = list(packed_layers(model))
    found = watcher.trace(model, disturbance(_arrays(untouched), _arrays(watched)), packed)
    nodes = [*found.nodes, *unreached(packed, watcher.packed)]
    return replace(found, nodes=nodes, nan=has_nan(_arrays(untouched)), outputs=as_outputs(untouched))


def excerpt(call: Call, path: str, feeds: Outputs, tensor: str) -> Excerpt:
    model, dispatches = _load(call, path), list[Dispatch]()

    def described(node: Node, dispatch: Dispatch) -> None:
        if tensor in node.writes:
            dispatches.append(
                replace(dispatch, arguments=tree_map_only(torch.Tensor, torch.Tensor.clone, dispatch.arguments))
            )

    with _Watcher(_tensors(feeds), None, described) as watcher:
        _run(model, watcher.inputs)
    return alone(dispatches[0])


def float_tracer(call: Call, path: str) -> Callable[[Outputs, Onward], Trace]:
    model = _load(call, path)

    def tracer(feeds: Outputs, onward: Onward) -> Trace:
        watcher = _Watcher(_tensors(feeds), onward, lambda node, dispatch: None)
        with watcher:
            outputs = _run(model, watcher.inputs)
        found: Trace = watcher.trace(model, "")
        return replace(found, outputs=as_outputs(outputs))

    return tracer


def _load(call: Call, path: str, **options: bool) -> torch.jit.ScriptModule:
    """The engine is chosen first, since weights are packed for it as they load."""
    select(call)
    return torch.jit.load(path, map_location="cpu", **options).eval()


def _transposed_weights(call: Call, model: torch.jit.ScriptModule, path: str, feeds: Outputs) -> list[Any] | str | None:
    """The packed weights of each transposed convolution that a run calls, or None if the model's own will do.

    FBGEMM unpacks some such filters as other values than it was given, so a copy of the model on QNNPACK tells them.
    If that does not run, this is the reason.
    """
    if call.variant not in ("x86", "fbgemm") or not any(map(model.inlined_graph.findAllNodes, _TRANSPOSED)):
        return None
    dispatches: list[Dispatch] = []
    try:
        copy = _load(replace(call, variant="qnnpack"), path)
        with _Watcher(_tensors(feeds), None, lambda node, dispatch: dispatches.append(dispatch)) as watcher:
            _run(copy, watcher.inputs)
    except (RuntimeError, Unavailable) as error:
        return str(error).strip().rpartition("\n")[2]
    finally:
        select(call)
    return [dispatch.arguments["packed_weight"] for dispatch in dispatches if dispatch.kernel in _TRANSPOSED]


def _tensors(feeds: Outputs) -> list[torch.Tensor]:
    return [torch.from_numpy(values.copy()) for values in feeds.values()]


def _arrays(outputs: Any) -> list[Array]:
    return [output.values for output in as_outputs(outputs).values()]


def _run(model: torch.jit.ScriptModule, inputs: Sequence[torch.Tensor]) -> Any:
    """In inference mode the dispatcher gets each op as the graph has it, and not the ops that it is made of."""
    torch.manual_seed(0)
    with torch.inference_mode():
        return model(*inputs)


class _Watcher(TorchDispatchMode):  # type: ignore[misc]
    """Makes a node of each call that depends on the inputs."""

    def __init__(
        self, inputs: list[torch.Tensor], onward: Onward | None, describe: Callable[[Node, Dispatch], None]
    ) -> None:
        super().__init__()
        self.inputs, self._onward, self._describe = inputs, onward, describe
        self._input_names = [f"input {index}" for index in range(len(inputs))]
        #: By `id`. Holding the tensor keeps that from being used again.
        self._names = {id(tensor): (name, tensor) for name, tensor in zip(self._input_names, inputs, strict=True)}
        self._nodes: list[Node] = []
        #: By `id`, the constants that were computed from stored codes.
        self._dequantized: dict[int, torch.Tensor] = {}
        #: By their hashes, the packed weights that were used, each with the nodes that did so.
        self.packed: dict[int, list[Node]] = defaultdict(list)
        self._calls: dict[str, list[Node | None]] = defaultdict(list)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, func._schema
        leaves = tree_leaves((args, kwargs))
        reads = [self._names[id(leaf)][0] for leaf in leaves if id(leaf) in self._names]
        stored = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor) and id(leaf) not in self._names]
        from_codes = any(id(leaf) in self._dequantized or holds_codes(leaf) for leaf in stored)
        arguments = {item.name: item.default_value for item in schema.arguments}
        arguments |= dict(zip(arguments, args, strict=False)) | kwargs
        if schema.is_mutable or arguments.get("inplace"):  # some quantized ops do not declare that they write
            arguments = tree_map_only(torch.Tensor, torch.Tensor.clone, arguments)
        result = func(*args, **kwargs)
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        if not reads and (from_codes or "quantiz" in schema.name):
            self._dequantized |= {id(output): output for output in outputs}
        dispatch = Dispatch(schema.name, arguments, outputs, from_codes, func)
        node = self._node(schema.name, reads, dispatch) if reads and outputs else None
        self._calls[schema.name].append(node)
        for leaf in leaves:
            if isinstance(leaf, torch.ScriptObject):
                self.packed[hash(leaf)] += [node] if node else []
        return result

    def _node(self, kernel: str, reads: list[str], dispatch: Dispatch) -> Node:
        writes = [f"{len(self._nodes)}.{index}" for index in range(len(dispatch.outputs))]
        node = Node(kernel.partition("::")[2].strip("_"), kernel, role(kernel), reads, writes)
        self._nodes.append(node)
        if node.role != MOVE:
            with node.describing():
                y = dispatch.outputs[0]
                node.output = as_tensor(y) if y.is_quantized or y.dtype == torch.float32 else None
                self._describe(node, dispatch)
        for name, output in zip(writes, dispatch.outputs, strict=True):
            self._names[id(output)] = name, output
        hand_on(self._onward, node, dispatch.outputs[0])
        return node

    def trace(self, model: torch.jit.ScriptModule, changed: str, packed: Sequence[PackedLayer] = ()) -> Trace:
        owners = {id(node): path for path, _, keys in packed for key in keys for node in self.packed.get(key, ())}
        name_nodes(model, self._calls, owners)
        return Trace(self._input_names, self._nodes, changed)
