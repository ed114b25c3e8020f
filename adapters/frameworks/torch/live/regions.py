"""Which parts of two aligned graphs get a row: single ops, or the submodules that the user picked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from torch.fx import Node

from qconform.adapters.frameworks.torch.live.alignment import Alignment, Unit
from qconform.adapters.frameworks.torch.live.nodes import scopes
from qconform.adapters.live.contract import MODEL, Site, Unmatched

#: Functions that move values without changing them.
_MOVES = {"getitem", "view", "reshape", "flatten", "permute", "transpose", "contiguous", "squeeze", "unsqueeze"}


@dataclass(frozen=True)
class Region:
    """Units that are compared as one."""

    site: Site
    #: The values of the quantized graph that enter, each with the node that first reads it.
    entries: dict[Node, Node]
    #: The units whose values leave.
    ends: list[Unit]
    is_submodule: bool


def regions(
    alignment: Alignment, picks: Sequence[str] | None, kinds: Mapping[str, str]
) -> Iterator[Region | Unmatched]:
    """`kinds` says what each submodule of the float model is."""
    for unit in alignment.units:
        node = unit.nodes[0]
        idle = node.op == "placeholder" or (node.op != "call_module" and alignment.quantized.op(node) in _MOVES)
        if (unit.quantizer or not idle) if picks is None else unit.name in picks:
            yield Region(alignment.site(unit), _entries(alignment, [unit]), [unit], is_submodule=False)
    settled = {MODEL, *(unit.name for unit in alignment.units), *(entry.layer for entry in alignment.unmatched)}
    for pick in picks or ():
        if pick not in settled:
            yield from _submodule(alignment, pick, kinds.get(pick, "Module"))


def _submodule(alignment: Alignment, name: str, kind: str) -> Iterator[Region | Unmatched]:
    """One region for each call of it."""
    original = alignment.original
    calls: dict[str, list[Unit]] = defaultdict(list)
    for unit in alignment.units:
        for key in (key for key, scope in scopes(unit.span[0]) if scope == name):
            calls[key].append(unit)
    if not calls:
        yield Unmatched(name, "the quantized graph has no op of its own for it; see the layer before it")
    site = Site(name, kind, (name,))
    for key, units in calls.items():
        inside = {node for node in original.all if key in dict(scopes(node))}
        inside.update(node for unit in units for node in unit.span)
        ends = [unit for unit in units if not inside.issuperset(original.successors(unit.span[-1]))]
        entries = {given: reader for given, reader in _entries(alignment, units).items() if given in alignment.image}
        # What an unmatched op inside it makes does not enter from outside.
        entries = {given: reader for given, reader in entries.items() if alignment.image[given] not in inside}
        if ends:
            yield Region(site, entries, ends, is_submodule=True)
        else:
            yield Unmatched(name, "its output is made by an op that was not matched")


def _entries(alignment: Alignment, units: list[Unit]) -> dict[Node, Node]:
    quantized, members = alignment.quantized, [node for unit in units for node in unit.nodes]
    entries: dict[Node, Node] = {}
    for node in members:
        if node.op == "placeholder":
            entries[node] = node
        for given in quantized.operands(node):
            if quantized.origin(given) not in members:
                entries.setdefault(given, node)
    return entries
