"""A quantized model that is an FX or PT2E graph. The float model is traced, and the graphs are aligned."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.fx import Graph, GraphModule, Node

from qconform.adapters.frameworks.torch.live.alignment import WEIGHTED, Alignment, Unit
from qconform.adapters.frameworks.torch.live.layers import TorchModules
from qconform.adapters.frameworks.torch.live.nodes import Nodes, is_lowered, scopes, trains
from qconform.adapters.frameworks.torch.live.regions import Region, regions
from qconform.adapters.frameworks.torch.live.tensors import real, stored_limits
from qconform.adapters.frameworks.torch.live.tracing import Recording, exported, traced
from qconform.adapters.live.contract import (
    MODEL,
    Arguments,
    Half,
    Limits,
    Meeting,
    Site,
    Unmatched,
    Weight,
    Weights,
    is_within,
    listed,
)
from qconform.adapters.live.nests import copied, leaves


class GraphPair:
    def __init__(self, kit: TorchModules, float_model: Any, quantized_model: GraphModule) -> None:
        self.kit, self.framework, self.tensors = kit, kit.framework, kit.tensors
        self.quantized = Nodes(quantized_model, quantized_model.graph)
        called = {node.target: self.quantized.module(node) for node in self.quantized.all if node.op == "call_module"}
        layers = {name: module for name, module in called.items() if kit.quantizes(module)}
        self.notes = kit.check_roles(kit.quantized_layers(float_model), layers or {MODEL: quantized_model})

        original = traced(float_model, called)
        # torch.fx keeps a layer whole, so it cannot follow one that export has split, such as attention.
        is_whole = not isinstance(original, str) and not Alignment(kit, original, self.quantized).unmatched
        if self.quantized.is_exported and not is_whole and not isinstance(float_model, GraphModule):
            if isinstance(alike := exported(float_model, self.quantized), str):
                self.notes.append(alike)
            else:
                original = alike
        self._modules = dict(kit.walk(float_model))
        self.untraced = Unmatched("every layer", original) if isinstance(original, str) else None
        self.original = Nodes(float_model, Graph()) if isinstance(original, str) else original
        self.alignment = Alignment(kit, self.original, self.quantized)

        if self.original.is_exported and any(map(trains, self.original.all)):
            raise ValueError("the float model was exported in training mode; call eval() on it, and export it again")
        training = [node for node in self.quantized.all if trains(node)]
        if any(str(node.target).startswith("aten.") for node in training):
            raise ValueError("the quantized graph is in training mode; call move_exported_model_to_eval on it first")
        if training:
            self.notes.append(f"The graph was traced in training mode, and {training[0].name} still acts so.")
        plain = (unit for unit in self.alignment.units if not self.alignment.quantizes(unit.nodes[0]))
        if floats := list(dict.fromkeys(unit.name for unit in plain if self._float_weights(unit))):
            self.notes.append(f"Left in float: {listed(floats)}.")

    def layers(self) -> dict[str, type | None]:
        modules = {name or MODEL: type(module) for name, module in self._modules.items()}
        in_graph = [name for node in self.original.all for _, name in scopes(node)]
        return {**dict.fromkeys([*(unit.name for unit in self.alignment.units), *in_graph]), **modules}

    def _unmatched(self, picks: Sequence[str] | None) -> list[Unmatched]:
        if self.untraced:
            return [self.untraced]
        return [entry for entry in self.alignment.unmatched if is_within(entry.layer, picks)]

    def weights(self, picks: Sequence[str] | None) -> Iterator[Weights | Unmatched]:
        for unit in {unit.name: unit for unit in self.alignment.units if is_within(unit.name, picks)}.values():
            quantized, originals = self._quantized_weights(unit.nodes[0]), self._float_weights(unit)
            if isinstance(quantized, str):
                yield Unmatched(unit.name, quantized)
                continue
            for name, weight in quantized.items():
                if name in originals:
                    yield Weights(self.alignment.site(unit), name, originals[name], weight)
                else:
                    yield Unmatched(unit.name, f"its float original has no {name}")
        yield from self._unmatched(picks)

    def _quantized_weights(self, node: Node) -> dict[str, Weight] | str:
        if (module := self.quantized.module(node)) is not None:
            if not self.kit.quantizes_weights(module):
                return {}
            if not self.kit.is_calibrated(module):
                return "its quantizers have seen no data"
            unread = f"the weights inside a {self.kit.kind(module)} are not read; use compare_shadow"
            return self.kit.weights(module) or unread
        if is_lowered(node) and self.quantized.op(node) in WEIGHTED:
            packed = self.quantized.constant(node.args[1])
            tensor = packed.__getstate__()[0][0] if self.quantized.op(node) == "linear" else packed.weight()
            tensor = tensor.squeeze(2) if self.quantized.op(node).endswith("1d") else tensor  # it is packed as 2-D
            return {"weight": Weight(real(tensor), stored_limits(tensor))}
        if (quantizer := self.alignment.weight_quantizer(node)) is not None:
            tensor = self.quantized.constant(node.args[1])
            return {"weight": Weight(real(tensor), self.quantized.limits(quantizer, tensor.ndim))}
        return {}

    def _float_weights(self, unit: Unit) -> dict[str, Weight]:
        original, head = self.original, unit.span[0]
        if (module := original.module(head)) is not None:
            found = self.kit.weights(module)
        elif original.op(head) in WEIGHTED and len(head.args) > 1 and head.args[1] not in original.flowing:
            axis = int("transpose" in original.op(head))
            found = {"weight": Weight(real(original.constant(head.args[1])), axis=axis)}
        else:
            return {}
        for norm in (node for node in unit.span[1:] if original.op(node) == "batch_norm"):
            found = {name: weight.folded(original.norm_factors(norm)) for name, weight in found.items()}
        return found

    def meetings(self, batch: Arguments, picks: Sequence[str] | None) -> Iterator[Meeting | Unmatched]:
        ours = Recording(self.tensors, self.quantized, batch)
        if self.untraced:
            outputs = self._whole(self.original)(batch)
        else:
            theirs = Recording(self.tensors, self.original, batch)
            outputs = theirs.outputs
            kinds = {name: self.kit.kind(self._modules[name]) for name in picks or () if name in self._modules}
            for region in regions(self.alignment, picks, kinds):
                if isinstance(region, Unmatched):
                    yield region
                elif any(map(self._holds_reals, self._leaves([ours.made[end.output] for end in region.ends]).values())):
                    yield self._meet(region, theirs, ours)
        if picks is None or MODEL in picks:
            yield Meeting(
                Site(MODEL, "GraphModule", (MODEL,)),
                Half(batch, outputs, self._whole(self.original)),
                Half(batch, ours.outputs, self._whole(self.quantized)),
                quantizes=self.untraced is not None,
            )
        yield from self._unmatched(picks)

    def _meet(self, region: Region, theirs: Recording, ours: Recording) -> Meeting:
        entries, last = list(region.entries), region.ends[0]
        seeds = [self.alignment.image.get(node) for node in entries]
        given = [ours.changed.get((reader, node), ours.made[node]) for node, reader in region.entries.items()]
        clean = [value if seed is None else theirs.made[seed] for seed, value in zip(seeds, given, strict=True)]
        ends, float_ends = [unit.output for unit in region.ends], [unit.span[-1] for unit in region.ends]
        outputs, float_outputs = (
            self._leaves([ours.made[end] for end in ends]),
            [theirs.made[end] for end in float_ends],
        )
        grids = {path: self._limits(tensor, last if len(outputs) == 1 else None) for path, tensor in outputs.items()}
        limits = {path: grid for path, grid in grids.items() if grid}
        return Meeting(
            region.site,
            Half(clean, self._leaves(float_outputs), self._part(self.original, seeds, float_ends)),
            Half(given, outputs, self._part(self.quantized, entries, ends)),
            quantizes=bool(region.is_submodule or limits or last.quantizer) or self.alignment.quantizes(last.nodes[0]),
            limits=limits,
            admit=lambda values: [self._as_it_arrives(*pair, ours) for pair in zip(values, entries, strict=True)],
        )

    def _as_it_arrives(self, value: Any, node: Node, ours: Recording) -> Any:
        """A float value, after the quantizers that lie before this node. Their error is not the next layer's."""
        origin = self.quantized.origin(node)
        path = self.quantized.between([origin], [node])
        if not path or not self.tensors.is_tensor(value):
            return value
        value = self.tensors.requantize(self.tensors.dequantize(value), ours.made[origin])
        arrived = self.quantized.evaluate(path, {origin: value})[node]
        return self.tensors.dequantize(arrived)

    def _limits(self, tensor: Any, unit: Unit | None) -> Limits | None:
        if tensor.is_quantized or unit is None or unit.quantizer is None:
            return stored_limits(tensor)
        return self.quantized.limits(unit.quantizer, tensor.ndim)

    def _holds_reals(self, tensor: Any) -> bool:
        return bool(tensor.is_quantized or tensor.is_floating_point())

    def _leaves(self, values: list[Any]) -> dict[str, Any]:
        return leaves(self.tensors, values[0] if len(values) == 1 else values)

    def _whole(self, nodes: Nodes) -> Callable[[Arguments], dict[str, Any]]:
        def run(inputs: Arguments) -> dict[str, Any]:
            inputs = copied(self.tensors, inputs)
            return leaves(self.tensors, nodes.root(*inputs.args, **inputs.kwargs))

        return run

    def _part(self, nodes: Nodes, seeds: Sequence[Node | None], ends: list[Node]) -> Callable[[Any], dict[str, Any]]:
        def run(inputs: list[Any]) -> dict[str, Any]:
            known = {seed: value for seed, value in zip(seeds, inputs, strict=True) if seed is not None}
            if (path := nodes.between(known, ends)) is None:
                raise LookupError("it comes from an op that was not matched")
            values = nodes.evaluate(path, known)
            return self._leaves([values[end] for end in ends])

        return run
