"""Which nodes of a run get a row in the report, and the result of each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from qconform.adapters.inspection.records import MOVE, UNREACHED, Node, Outline, Trace
from qconform.inspection import flaws
from qconform.inspection.replay import combined, replay
from qconform.inspection.runtime import Runtime
from qconform.results.records import PASSED, Flaw, LayerResult, as_kind
from qconform.spec.case import digest


class Row(NamedTuple):
    #: The result's `case`.
    name: str
    node: Node
    island: Flaw | None


def case_names(model: str, nodes: Sequence[Node]) -> list[str]:
    """Each ends with its node's name. A module that is called twice gets a number before it."""
    seen, names = Counter[str](), []
    for node in nodes:
        seen[node.name] += node.role != MOVE and not node.repeats
        count = seen[node.name]
        names.append(f"{model}/{node.name}" if count < 2 else f"{model}/#{count}/{node.name}")
    return names


def rows(trace: Trace, names: Sequence[str]) -> Iterator[Row]:
    """The quantized layers, and the float ones between them."""
    islands = flaws.float_islands(trace.nodes)
    for index, (name, node) in enumerate(zip(names, trace.nodes, strict=True)):
        if node.role != MOVE and (index in islands or not node.in_float):
            yield Row(name, node, islands.get(index))


def judged(runtime: Runtime, outline: Outline, row: Row) -> LayerResult:
    node = row.node
    bias = next((bias for bias in outline.biases if bias.layer == node.name), None)
    result = replay(runtime.session, runtime.target, row.name, node, bias)
    found = [*(flaws.of_bias(bias) if bias else ()), *([row.island] if row.island else ())]
    if result.verdict == "not_run":
        result = replace(result, unchecked={"y": result.message}, message=f"unchecked: {result.message}")
    else:
        found += [flaw for check in node.checks for flaw in flaws.of_weights(check, saturates_on=node.saturates_on)]
    in_float = "it has no integer kernel here, and ran in float between its quantizers" * node.simulated
    return as_kind(
        LayerResult,
        result,
        kernel=node.kernel,
        flaws=found,
        note=node.note or in_float,
        in_float=node.in_float,
        hidden=node.hidden,
        multiply_adds=node.multiply_adds,
        digest=digest({"y": node.output.values.astype("float32") + 0}) if node.output else "",
    )


def of_samples(first: LayerResult, later: LayerResult) -> LayerResult:
    """A layer that runs and cannot be checked on one sample is not cleared by another."""
    pair = first, later
    worst = combined(pair)
    if worst.verdict in PASSED or worst.verdict == "convention":
        worst = next((part for part in pair if not part.is_compared and UNREACHED not in part.message), worst)
    return replace(
        worst,
        flaws=list({flaw.name: flaw for part in (later, first) for flaw in part.flaws}.values()),
        multiply_adds=first.multiply_adds + later.multiply_adds,
        digest=digest({}, first.digest + later.digest) if first.digest else "",
    )
