"""Twins of which the quantized one is an FX or PT2E graph. The float model is traced, and the graphs are aligned."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.ao.nn.intrinsic import _FusedModule
from torch.fx import GraphModule, Node, Tracer

from qconform.adapters.live import (
    MODEL,
    Arguments,
    Half,
    Meeting,
    Site,
    Unmatched,
    Weight,
    Weights,
    first_line,
    is_within,
    listed,
)
from qconform.adapters.live_modules import borrowed
from qconform.adapters.live_nests import copied, copied_leaves
from qconform.adapters.torch.live_alignment import WEIGHTED, Alignment, Unit
from qconform.adapters.torch.live_layers import TorchModules, is_observer, real, stored_limits
from qconform.adapters.torch.live_nodes import Nodes, is_lowered, scopes, spelling

#: Functions that move values without changing them, and so get no row.
_MOVES = {
    "getitem",
    "getattr",
    "view",
    "reshape",
    "flatten",
    "permute",
    "transpose",
    "contiguous",
    "squeeze",
    "unsqueeze",
}


@dataclass(frozen=True)
class Region:
    """Units that are compared as one, by the values that leave them."""

    site: Site
    units: list[Unit]
    ends: list[Unit]
    #: The values of the quantized graph that enter, each with the node that first reads it.
    entries: dict[Node, Node]
    picked: bool


@dataclass(frozen=True)
class Run:
    """Copies of the values in one graph."""

    output: dict[str, Any]
    made: dict[Node, Any]
    #: By reader and value. An in-place op may have changed a value since it was made.
    read: dict[tuple[Node, Node], Any]


class _Tracer(Tracer):  # type: ignore[misc]
    """Stops at the modules that the quantized graph calls whole."""

    def __init__(self, whole: Collection[str]) -> None:
        super().__init__()
        self.whole = whole

    def is_leaf_module(self, module: Any, name: str) -> bool:
        special = name in self.whole or isinstance(module, _FusedModule) or is_observer(module)
        return special or bool(super().is_leaf_module(module, name))


class GraphTwins:
    def __init__(self, kit: TorchModules, float_model: Any, quantized_model: GraphModule) -> None:
        self.kit, self.framework, self.tensors = kit, kit.framework, kit.tensors
        self.float_model, self.quantized = float_model, Nodes(quantized_model, quantized_model.graph)
        called = {
            node.target: module for node in self.quantized.all if (module := self.quantized.module(node)) is not None
        }
        layers = {name: module for name, module in called.items() if kit.quantizes(module)}
        self.notes = kit.check_roles(kit.quantized_layers(float_model), layers or {MODEL: quantized_model})
        if any(_trains(node) for node in self.quantized.all):
            self.notes.append(
                "The quantized graph was captured in training mode, and its dropout or batch norm still is."
            )
        self.alignment: Alignment | None = None
        self.units: list[Unit] = []
        original = _traced(float_model, called)
        if isinstance(original, str):
            self.unmatched = [Unmatched("every layer", original)]
            return
        self.alignment = Alignment(kit, original, self.quantized)
        self.units, self.unmatched = self.alignment.units, self.alignment.unmatched
        weighted = [u for u in self.units if not self.alignment.quantizes(u.nodes[0]) and self._float_weights(u)]
        if weighted:
            self.notes.append(f"Left in float: {listed(list(dict.fromkeys(unit.name for unit in weighted)))}.")

    @property
    def _aligned(self) -> Alignment:
        assert self.alignment is not None  # there are no units without it
        return self.alignment

    def layers(self) -> dict[str, type | None]:
        modules = {name or MODEL: type(module) for name, module in self.kit.walk(self.float_model)}
        return {**dict.fromkeys(unit.name for unit in self.units), **modules}

    def weights(self, picks: Sequence[str] | None) -> Iterator[Weights | Unmatched]:
        for unit in {unit.name: unit for unit in self.units if is_within(unit.name, picks)}.values():
            quantized, originals = self._quantized_weights(unit.nodes[0]), self._float_weights(unit)
            if isinstance(quantized, str):
                yield Unmatched(unit.name, quantized)
                continue
            for name, weight in quantized.items():
                if name in originals:
                    yield Weights(self._site(unit), name, originals[name], weight)
                else:
                    yield Unmatched(unit.name, f"its float twin has no {name}")
        yield from self._unmatched(picks)

    def _quantized_weights(self, node: Node) -> dict[str, Weight] | str:
        if (module := self.quantized.module(node)) is not None:
            if not self.kit.quantizes_weights(module):
                return {}
            if not self.kit.is_calibrated(module):
                return "its quantizers have seen no data"
            return self.kit.weights(module) or f"the weights of a {self.kit.kind(module)} cannot be read"
        if is_lowered(node) and self.quantized.op(node) in WEIGHTED:
            tensor = self.quantized.constant(node.args[1]).__getstate__()[0][0] if "linear" in spelling(node) else None
            tensor = self.quantized.constant(node.args[1]).weight() if tensor is None else tensor
            return {"weight": Weight(real(tensor), stored_limits(tensor))}
        if (quantizer := self._aligned.weight_quantizer(node)) is not None:
            tensor = self.quantized.constant(node.args[1])
            return {"weight": Weight(real(tensor), self.quantized.limits(quantizer, tensor.ndim))}
        return {}

    def _float_weights(self, unit: Unit) -> dict[str, Weight]:
        original, head = self._aligned.original, unit.span[0]
        if (module := original.module(head)) is not None:
            found = self.kit.weights(module)
        elif original.op(head) in WEIGHTED and len(head.args) > 1 and head.args[1] not in original.flowing:
            found = {
                "weight": Weight(real(original.constant(head.args[1])), axis=int("transpose" in original.op(head)))
            }
        else:
            return {}
        for norm in (node for node in unit.span[1:] if original.op(node) == "batch_norm"):
            found = {name: weight.folded(original.norm_factors(norm)) for name, weight in found.items()}
        return found

    def _unmatched(self, picks: Sequence[str] | None) -> Iterator[Unmatched]:
        return (entry for entry in self.unmatched if self.alignment is None or is_within(entry.layer, picks))

    def _site(self, unit: Unit) -> Site:
        node, original = unit.nodes[0], self._aligned.original
        if node.op == "placeholder":
            return Site(unit.name, "input")
        kinds = [self._kind(member) for member in unit.nodes]
        names = (str(member.target) if member.op == "call_module" else original.op(member) for member in unit.span)
        return Site(unit.name, " + ".join(kinds), tuple(names))

    def _kind(self, node: Node) -> str:
        module = self.quantized.module(node)
        return self.kit.kind(module) if module is not None else "quantized " * is_lowered(node) + spelling(node)

    def _regions(self, picks: Sequence[str] | None) -> Iterator[Region | Unmatched]:
        for unit in self.units:
            node = unit.nodes[0]
            idle = node.op == "placeholder" or (node.op != "call_module" and self.quantized.op(node) in _MOVES)
            if (unit.quantizer or not idle) if picks is None else unit.name in picks:
                yield self._region(self._site(unit), [unit], picked=False)
        for pick in (pick for pick in picks or () if pick != MODEL and all(unit.name != pick for unit in self.units)):
            calls: dict[str, list[Unit]] = defaultdict(list)
            for unit in self.units:
                for key in (key for key, name in scopes(unit.span[0]) if name == pick):
                    calls[key].append(unit)
            site = Site(pick, self.kit.kind(self.float_model.get_submodule(pick)), (pick,))
            yield from (self._region(site, units, picked=True) for units in calls.values())
            if not calls and all(entry.layer != pick for entry in self.unmatched):
                yield Unmatched(pick, "the quantized graph has no op of its own for it; see the layer before it")

    def _region(self, site: Site, units: list[Unit], *, picked: bool) -> Region:
        original, nodes = self._aligned.original, {node for unit in units for node in unit.nodes}
        spanned = {node for unit in units for node in unit.span}
        entries: dict[Node, Node] = {}
        for node in (node for unit in units for node in unit.nodes):
            for given in [node] if node.op == "placeholder" else self.quantized.operands(node):
                inside = self.quantized.origin(given) in nodes and given is not node
                if not inside and (given in self._aligned.image or not picked):
                    entries.setdefault(given, node)

        def leaves_it(unit: Unit) -> bool:
            after = [node for node in original.successors(unit.span[-1]) if node not in spanned]
            return any(site.layer not in [name for _, name in scopes(node)] for node in after)

        return Region(site, units, list(filter(leaves_it, units)) if picked else units, entries, picked)

    def meetings(self, batch: Arguments, picks: Sequence[str] | None) -> Iterator[Meeting | Unmatched]:
        def run_model(model: Any) -> Callable[[Arguments], dict[str, Any]]:
            return lambda inputs: copied_leaves(self.tensors, model(*inputs.args, **inputs.kwargs))

        ours = self._run(self.quantized, batch)
        if self.alignment is None:
            output = run_model(self.float_model)(copied(self.tensors, batch))
        else:
            theirs = self._run(self.alignment.original, batch)
            output = theirs.output
            for region in self._regions(picks):
                found = self._meet(region, theirs, ours) if isinstance(region, Region) else region
                if found is not None:
                    yield found
        if picks is None or MODEL in picks:
            yield Meeting(
                Site(MODEL, "GraphModule", (MODEL,)),
                Half(batch, output, run_model(self.float_model)),
                Half(batch, ours.output, run_model(self.quantized.root)),
                quantizes=picks is not None or self.alignment is None,
            )
        yield from self._unmatched(picks)

    def _run(self, nodes: Nodes, batch: Arguments) -> Run:
        """Call the model, hooks and all, with the graph run node by node in place of its `forward`."""
        made: dict[Node, Any] = {}
        read: dict[tuple[Node, Node], Any] = {}
        signature = inspect.signature(nodes.root.forward)

        class Recording(torch.fx.Interpreter):  # type: ignore[misc]
            def run_node(_, node: Node) -> Any:
                for given in nodes.operands(node):
                    changed = getattr(_.env[given], "_version", 0) != versions[given]
                    read[node, given] = copied(self.tensors, _.env[given]) if changed else made[given]
                value = super().run_node(node)
                if node in nodes.flowing:
                    made[node], versions[node] = copied(self.tensors, value), getattr(value, "_version", 0)
                return value

        def forward(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return Recording(nodes.root, graph=nodes.graph).run(*bound.arguments.values())

        versions: dict[Node, int] = {}
        with borrowed([nodes.root]):
            vars(nodes.root)["forward"] = forward
            batch = copied(self.tensors, batch)
            return Run(copied_leaves(self.tensors, nodes.root(*batch.args, **batch.kwargs)), made, read)

    def _meet(self, region: Region, theirs: Run, ours: Run) -> Meeting | Unmatched | None:
        image, original, entries = self._aligned.image, self._aligned.original, list(region.entries)
        outputs = self._outputs([ours.made[unit.output] for unit in region.ends])
        if not outputs:
            return (
                Unmatched(region.site.layer, "its output is made by an op that was not matched")
                if region.picked
                else None
            )
        seeds = [image.get(given) for given in entries]
        limits, end = {}, region.ends[0]
        for path, tensor in outputs.items():
            rounded = end.quantizer and len(outputs) == 1
            if grid := stored_limits(tensor) or (
                self.quantized.limits(end.quantizer, tensor.ndim) if rounded else None
            ):
                limits[path] = grid
        given = [ours.read.get((reader, node), ours.made[node]) for node, reader in region.entries.items()]
        clean = [value if seed is None else theirs.made[seed] for seed, value in zip(seeds, given, strict=True)]
        return Meeting(
            region.site,
            Half(
                clean,
                self._outputs([theirs.made[unit.span[-1]] for unit in region.ends]),
                self._replay(original, seeds, [unit.span[-1] for unit in region.ends]),
            ),
            Half(given, outputs, self._replay(self.quantized, entries, [unit.output for unit in region.ends])),
            quantizes=region.picked or bool(limits or end.quantizer) or self._aligned.quantizes(end.nodes[0]),
            limits=limits,
        )

    def _outputs(self, values: list[Any]) -> dict[str, Any]:
        return copied_leaves(self.tensors, values[0] if len(values) == 1 else values)

    def _replay(self, nodes: Nodes, seeds: Sequence[Node | None], ends: list[Node]) -> Callable[[Any], dict[str, Any]]:
        def run(inputs: list[Any]) -> dict[str, Any]:
            known = {seed: value for seed, value in zip(seeds, inputs, strict=True) if seed is not None}
            if (path := nodes.between(known, ends)) is None:
                raise LookupError("its input comes from an op that was not matched")
            values = nodes.evaluate(path, known)
            return self._outputs([values[end] for end in ends])

        return run


def _traced(model: Any, whole: Collection[str]) -> Nodes | str:
    """The graph of the float model, or why there is none."""
    if isinstance(model, GraphModule):
        if any(str(node.target).startswith("aten.") for node in model.graph.nodes):
            raise ValueError("the float model is an exported graph; pass the module that it was exported from")
        return Nodes(model, model.graph)
    try:
        return Nodes(model, _Tracer(whole).trace(model))
    except Exception as error:  # tracing runs the user's forward on proxies, which can fail in any way
        return (
            f"torch.fx cannot trace the float model ({first_line(error)}), so only the model's output is compared; "
            "quantize and compare a submodule that it can trace"
        )


def _trains(node: Node) -> bool:
    """Whether a training flag was fixed at True when the graph was captured."""
    place = {"aten.dropout.default": 2, "aten.batch_norm.default": 5}.get(str(node.target))
    return node.kwargs.get("training") is True or (place is not None and node.args[place] is True)
