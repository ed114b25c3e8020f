"""Models that are trees of modules, matched by name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from qconform.adapters.live.contract import (
    MODEL,
    NOT_CALLED,
    Arguments,
    Half,
    Meeting,
    Site,
    Unmatched,
    Weight,
    Weights,
    is_within,
    listed,
)
from qconform.adapters.live.folding import assign_norms
from qconform.adapters.live.modules import CALL, Modules, joined
from qconform.adapters.live.nests import copied_leaves, leaves
from qconform.adapters.live.trace import Call, trace

NO_ORIGINAL = "the float model has no layer of this name"


@dataclass(frozen=True, eq=False)
class Match:
    """A module of the quantized model, and the float model's if it has one."""

    name: str
    module: Any
    original_name: str
    original: Any


class TreePair:
    def __init__(self, kit: Modules, float_model: Any, quantized_model: Any) -> None:
        self.kit, self.framework, self.tensors = kit, kit.framework, kit.tensors
        self.float_model, self.quantized_model = float_model, quantized_model
        self.notes = kit.check_roles(kit.quantized_layers(float_model), kit.quantized_layers(quantized_model))
        self.strays: list[Unmatched] = []
        self.matches = {id(match.module): match for match in self._match("", quantized_model, "", float_model)}
        self.leaves = [match for match in self.matches.values() if not kit.children(match.module)]
        self.vacated = {
            id(match.module): match
            for match in self.leaves
            if kit.is_identity(match.module) and match.original is not None and not kit.is_identity(match.original)
        }
        emptied = [m for m in self.leaves if m.original is not None and kit.is_identity(m.original)]
        if names := [m.name for m in emptied if not kit.is_identity(m.module) and not kit.is_stub(m.module)]:
            raise ValueError(
                f"{listed(names, 3)}: the float model has an identity where the quantized model has a layer; "
                "pass the float model from before fusing"
            )
        if floats := [m.name for m in self.leaves if not kit.quantizes(m.module) and kit.weights(m.module)]:
            self.notes.append(f"Left in float: {listed(floats)}.")

    def _match(self, path: str, module: Any, original_path: str, original: Any) -> Iterator[Match]:
        yield Match(path or MODEL, module, original_path or MODEL, original)
        kit, children = self.kit, self.kit.children(module)
        theirs = {} if original is None or not children else kit.children(original)
        cores = [name for name, child in children.items() if not kit.is_stub(child)]
        names = {name: name for name in children if name in theirs}
        # Stubs that only the quantized model has either wrap the float module, or shift its numbered layers.
        if original is not None and len(cores) < len(children) and not any(map(kit.is_stub, theirs.values())):
            if len(cores) == 1 and kit.children(children[cores[0]]).keys() == theirs.keys():
                theirs, names = {"": original}, {cores[0]: ""}
            elif len(cores) == len(theirs) and all(name.isdigit() for name in (*cores, *theirs)):
                names = dict(zip(cores, theirs, strict=True))
        for name, child in children.items():
            inner = joined(original_path, names[name]) if names.get(name) else original_path
            yield from self._match(joined(path, name), child, inner, theirs[names[name]] if name in names else None)
        for name in (name for name in theirs if name not in names.values()):
            self.strays.append(Unmatched(joined(original_path, name), "the quantized model has no layer of this name"))

    def layers(self) -> dict[str, type | None]:
        return {match.name: None if match.original is None else type(match.original) for match in self.matches.values()}

    def weights(self, picks: Sequence[str] | None) -> Iterator[Weights | Unmatched]:
        found = {
            place: self._weights_of(match)
            for place, match in enumerate(self.leaves)
            if self.kit.quantizes_weights(match.module)
        }
        factors = {
            place: self.kit.norm_factors(match.original)
            for place, match in enumerate(self.leaves)
            if id(match.module) in self.vacated
        }
        norms = {place: values for place, values in factors.items() if values is not None}
        foldable = {at: pairs["weight"] for at, pairs in found.items() if isinstance(pairs, dict) and "weight" in pairs}
        folds = assign_norms(foldable, norms) if norms else {}
        for place, pairs in found.items():
            match = self.leaves[place]
            if not is_within(match.name, picks):
                continue
            if isinstance(pairs, str):
                yield Unmatched(match.name, pairs)
                continue
            site = self._site([match, self.leaves[folds[place]]] if place in folds else [match])
            for name, (original, quantized) in pairs.items():
                folded = original.folded(norms[folds[place]]) if place in folds else original
                yield Weights(site, name, folded, quantized)
        yield from (stray for stray in self.strays if is_within(stray.layer, picks))

    def _weights_of(self, match: Match) -> dict[str, tuple[Weight, Weight]] | str:
        """The float and quantized form of each weight, or why they cannot be paired."""
        if match.original is None:
            return NO_ORIGINAL
        if not self.kit.is_calibrated(match.module):
            return "its quantizers have seen no data"
        originals, quantized = self.kit.weights(match.original), self.kit.weights(match.module)
        if not quantized:
            kind = self.kit.kind(match.module)
            advice = (
                "pass it and its float original as the two models" if kind == "GraphModule" else "use compare_shadow"
            )
            return f"the weights inside a {kind} are not read; {advice}"
        for name, weight in quantized.items():
            if name not in originals:
                return f"its float original, a {self.kit.kind(match.original)}, has no {name}"
            if originals[name].values.shape != weight.values.shape:
                shapes = list(weight.values.shape), list(originals[name].values.shape)
                return "{} has shape {}, and in the float model {}".format(name, *shapes)
        return {name: (originals[name], weight) for name, weight in quantized.items()}

    def _site(self, chain: Sequence[Match], method: str = CALL) -> Site:
        head = chain[0]
        kind = self.kit.kind(head.module) + ("" if method == CALL else f".{method}")
        return Site(head.name, kind, tuple(match.original_name for match in chain if match.original is not None))

    def meetings(self, batch: Arguments, picks: Sequence[str] | None) -> Iterator[Meeting | Unmatched]:
        kit, root = self.kit, self.matches[id(self.quantized_model)]
        if picks is None:
            idle = [m for m in self.leaves if kit.is_stub(m.module) or kit.is_identity(m.module)]
            skipped = {match for match in idle if not kit.quantizes(match.module) or id(match.module) in self.vacated}
            wanted = {match: None for match in [*self.leaves, root] if match not in skipped}
        else:
            wanted = {match: None for match in self.matches.values() if match.name in picks}
        watched = [*wanted, *self.vacated.values()]
        float_modules = [match.original for match in watched if match.original is not None]
        originals: dict[int, list[Call]] = defaultdict(list)
        for call in trace(kit, self.float_model, batch, float_modules, ()):
            originals[id(call.module)].append(call)
        calls = trace(kit, self.quantized_model, batch, [match.module for match in watched], self.vacated)
        counterparts = self._counterparts(calls, originals)

        for call in calls:
            match = self.matches[id(call.module)]
            if id(call.module) in self.vacated:
                if match in wanted or (picks is None and not call.sources):
                    yield Unmatched(match.name, "fusion has left an identity here; see the layer before it")
            elif match in wanted:
                yield self._meet(call, counterparts)
        ran = {id(call.module) for call in calls}
        for match in wanted:
            if id(match.module) not in ran and (picks is not None or kit.quantizes(match.module)):
                yield Unmatched(match.name, NOT_CALLED)
        yield from (stray for stray in self.strays if is_within(stray.layer, picks))
        for call in calls:
            call.sources = []  # with `followers` they make cycles, which would keep this batch until a collection

    def _counterparts(self, calls: list[Call], originals: dict[int, list[Call]]) -> dict[Call, Call | str]:
        """For each call in the quantized model, the same call in the float model, or why there is none."""
        groups: dict[tuple[int, int], list[Call]] = defaultdict(list)
        for call in calls:
            # Conversion may split a shared layer in two, while a wrapper has the same original as the module inside it.
            match = self.matches[id(call.module)]
            groups[id(match.original), 0 if match in self.leaves else id(match)].append(call)
        found: dict[Call, Call | str] = {}
        for (original, _), ours in groups.items():
            theirs = originals[original]
            if len(ours) == len(theirs):
                found.update(zip(ours, theirs, strict=True))
            else:
                uneven = f"it is called {len(ours)} times, and in the float model {len(theirs)}"
                found.update(dict.fromkeys(ours, NO_ORIGINAL if original == id(None) else uneven))
        # A stub that the float model lacks stands for the tensor that goes on to the next layer.
        for call in calls:
            if found[call] == NO_ORIGINAL and self.kit.is_stub(call.module):
                after = [found[later] for later in calls if call in later.sources]
                carriers = [call] if call.is_first else [other for other in after if isinstance(other, Call)]
                if carriers:
                    tensor = next(iter(leaves(self.tensors, carriers[0].inputs).values()))
                    found[call] = Call(_unchanged, CALL, Arguments((tensor,), {}), {"": tensor})
        return found

    def _meet(self, call: Call, counterparts: dict[Call, Call | str]) -> Meeting | Unmatched:
        kit, chain = self.kit, [call, *call.followers]
        matches = [self.matches[id(link.module)] for link in chain]
        layer, float_calls = matches[0], []
        for link in chain:
            counterpart = counterparts[link]
            if isinstance(counterpart, str):
                return Unmatched(layer.name, counterpart)
            float_calls.append(counterpart)
        outputs = chain[-1].outputs
        grids = {path: kit.limits(layer.module, call.method, output) for path, output in call.outputs.items()}
        limits = {path: grid for path, grid in grids.items() if grid}
        given = next(iter(leaves(self.tensors, call.inputs).values()), None)
        entry = None if given is None else kit.input_limits(layer.module, given)
        values = self.tensors.array(given) if entry else None
        return Meeting(
            self._site(matches, call.method),
            Half(float_calls[0].inputs, float_calls[-1].outputs, self._replay(float_calls, self.float_model)),
            Half(call.inputs, outputs, self._replay(chain, self.quantized_model)),
            quantizes=layer in self.leaves and (bool(limits) or kit.quantizes(layer.module)),
            limits=limits,
            entry=(values, entry) if entry and values is not None else None,
        )

    def _replay(self, chain: Sequence[Call], model: Any) -> Callable[[Arguments], dict[str, Any]]:
        def run(inputs: Arguments) -> dict[str, Any]:
            head = chain[0]
            if head.module is model:
                output = self.kit.run(model, inputs)
            else:
                output = getattr(head.module, head.method)(*inputs.args, **inputs.kwargs)
            for link in chain[1:]:
                output = link.module(output)
            return copied_leaves(self.tensors, output)

        return run


def _unchanged(tensor: Any, *_: Any, **__: Any) -> Any:
    """What a stub is in the float model."""
    return tensor
