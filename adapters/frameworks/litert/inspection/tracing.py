"""Running every signature of a model with its tensors exposed, on any interpreter of the format.

The tensors are made outputs of the model, which a delegate then writes out. It must take over the same operators as
in the untouched model. The body of a loop or a branch runs as a model of its own, and must give what it gives in place.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from qconform.adapters.api import Array, Outputs, Unsupported, supported_if
from qconform.adapters.frameworks.litert.inspection.copies import serialize
from qconform.adapters.frameworks.litert.inspection.file import ModelFile, Operator
from qconform.adapters.frameworks.litert.inspection.layers import HOLDERS, hidden_nodes, quantized_nodes
from qconform.adapters.inspection.records import IN_FLOAT, MOVE, UNREACHED, Node, Trace, disturbance, has_nan, in_words

#: Takes a model, the subgraph that it runs, and its inputs. Gives its outputs, and the tensors that a delegate wrote.
Interpret = Callable[[bytes, ModelFile, Sequence[Array]], tuple[list[Array], set[int]]]
#: How many tensors are looked for whose exposure changes the run.
_MOST_FUSED = 16
_FUSED = "the delegate runs it as one with the layer before it"


def opened(path: str) -> ModelFile:
    return _parsed(path, Path(path).stat().st_mtime_ns)


@functools.lru_cache(maxsize=2)
def _parsed(path: str, modified: int) -> ModelFile:
    return ModelFile(path)


@functools.lru_cache(maxsize=8)
def serialized(file: ModelFile, subgraph: int, *tensors: tuple[int, ...]) -> bytes:
    return serialize(file.part(subgraph), *tensors)


def entries(file: ModelFile, feeds: Outputs) -> Iterator[ModelFile]:
    """Each signature, with the values of its inputs. `feeds` has those of all, in order."""
    values = iter(feeds.values())
    for part in map(file.part, file.entries):
        part.values |= {index: next(values) for index in part.inputs}
        yield part


@dataclass
class Tracer:
    file: ModelFile
    variant: str
    interpret: Interpret
    #: The bodies that have nodes in the trace.
    reported: set[int] = field(default_factory=set)
    #: Why a branch that is not taken does not run.
    refusals: dict[int, str] = field(default_factory=dict)

    def trace(self, path: str, feeds: Outputs) -> Trace:
        trace = Trace([], [])
        for part in entries(self.file, feeds):
            nodes, changed = self.nodes(part, None if part.index else Path(path).read_bytes())
            trace.inputs += map(part.key, part.inputs)
            trace.nodes += nodes
            trace.disturbance = trace.disturbance or changed
            trace.outputs |= {part.port_name(at): part.tensor(at) for at in part.outputs if at in part.values}
        for index in sorted(set(self.file.subgraphs) - {*self.file.entries, *self.reported}):
            trace.nodes += hidden_nodes(self.file.part(index), UNREACHED + self.refusals.get(index, ""))
        return replace(trace, nan=has_nan(y.values for y in trace.outputs.values()))

    def _run(
        self, part: ModelFile, outputs: Sequence[int], given: Mapping[int, Array] | None = None
    ) -> tuple[dict[int, Array], set[int]]:
        given, outputs = given or {}, tuple(dict.fromkeys(outputs))
        inputs = [*(part.values[index] for index in part.inputs), *given.values()]
        values, delegated = self.interpret(serialized(self.file, part.index, outputs, tuple(given)), part, inputs)
        return dict(zip(outputs, values, strict=True)), delegated

    def nodes(self, part: ModelFile, content: bytes | None = None) -> tuple[list[Node], str]:
        """With how exposing the tensors changed the run. `content` is the model as it is stored."""
        outputs, inputs = [at for at in part.outputs if part.is_plain(at)], [part.values[at] for at in part.inputs]
        if content and outputs == part.outputs:
            values, delegated = self.interpret(content, part, inputs)
            untouched = dict(zip(outputs, values, strict=True))
        else:
            untouched, delegated = self._run(part, outputs)

        def changes(exposed: Sequence[int]) -> str:
            seen, taken = self._run(part, [*outputs, *exposed])
            part.values = dict(zip(part.inputs, inputs, strict=True)) | seen
            other = "the delegate takes over other operators than in the untouched model" * (taken != delegated)
            return other or disturbance(list(untouched.values()), [seen[index] for index in untouched])

        exposed, fused = part.computed, list[int]()
        while (changed := changes(exposed)) and len(fused) < _MOST_FUSED and not changes([]):
            fused.append(exposed.pop(_first(changes, exposed)))
        if changed:
            changes(part.computed)
        elif fused:  # each is what its own operator makes of the tensors that the run showed
            shown = {at: part.values[at] for at in part.computed if at in part.values}
            part.values |= self._run(part, fused, shown)[0]
        nodes = []
        for node, operator in zip(quantized_nodes(part, self.variant, delegated), part.operators, strict=True):
            node.note = _FUSED if not changed and set(fused) & set(operator.inputs) else node.note
            nodes += [node, *(self._bodies(part, operator) if operator.kernel in HOLDERS else ())]
        return nodes, changed

    def _bodies(self, part: ModelFile, holder: Operator) -> list[Node]:
        """The nodes of each pass through its bodies. If that fails, their quantized layers are unchecked, or errors."""
        try:
            return self._passes(part, holder)
        except Exception as error:
            bodies = self._within(holder)
            self.reported.update(bodies)
            nodes = [node for index in bodies for node in hidden_nodes(self.file.part(index), str(error))]
            for node in nodes:
                node.repeats = True
                if node.unchecked != IN_FLOAT and node.role != MOVE and not isinstance(error, Unsupported):
                    node.fail(in_words(error))
            return nodes

    def _within(self, holder: Operator) -> list[int]:
        """Its bodies, at any depth."""
        found = _bodies_of(holder)
        for index in found:
            inner = (body for x in self.file.part(index).operators if x.kernel in HOLDERS for body in _bodies_of(x))
            found += [body for body in dict.fromkeys(inner) if body not in found]
        return found

    def _passes(self, part: ModelFile, holder: Operator) -> list[Node]:
        options, nodes = holder.options, list[Node]()

        def run(subgraph: int, inputs: Sequence[Array]) -> list[Array]:
            body = self.file.part(subgraph)
            supported_if(all(map(body.is_plain, body.outputs)), "its body yields more than tensors")
            body.values |= dict(zip(body.inputs, inputs, strict=True))
            own, changed = self.nodes(body)
            supported_if(not changed, "exposing the tensors of its body changes the run")
            nodes.extend(replace(node, reads=[], writes=[], output=None, repeats=True) for node in own)
            self.reported.add(subgraph)
            return [body.values[index] for index in body.outputs]

        values = [part.value(index) for index in holder.inputs]
        if holder.kernel == "WHILE":
            while run(options.condSubgraphIndex, values)[0].all():
                values = run(options.bodySubgraphIndex, values)
        elif holder.kernel == "IF":
            taken, other = [options.thenSubgraphIndex, options.elseSubgraphIndex][:: 1 if values[0].all() else -1]
            try:
                run(other, values[1:])
            except (Unsupported, RuntimeError) as error:  # the condition may be there to keep it from such inputs
                self.refusals[other] = f", and its branch does not run on its own: {error}"
            values = run(taken, values[1:])
        else:
            values = run(_bodies_of(holder)[0], values)
        in_place = list(map(part.value, holder.outputs))
        supported_if(not disturbance(in_place, values), "its body gives other outputs on its own than in place")
        return nodes


def _bodies_of(holder: Operator) -> list[int]:
    return [index for name, index in vars(holder.options).items() if name.endswith("SubgraphIndex")]


def _first(changes: Callable[[Sequence[int]], str], exposed: Sequence[int]) -> int:
    """The place of the first tensor whose exposure changes the run."""
    return bisect.bisect_left(range(len(exposed) - 1), True, key=lambda at: bool(changes(exposed[: at + 1])))
