"""One model on one target: run it on each sample, and make a result of each layer."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from qconform.adapters.inspection.records import MOVE, Bias, Node, Outline, Trace, has_nan
from qconform.base.errors import UserError
from qconform.inspection import flaws
from qconform.inspection.inputs import Feeds, Samples, expectation
from qconform.inspection.replay import CAUSES, combined, replay
from qconform.inspection.runtime import RunFailed, Runtime
from qconform.inspection.sqnr import FloatModel
from qconform.results import outcome
from qconform.results.records import PASSED, Flaw, Inspection, LayerResult, Result, Results, TargetInfo, as_kind


def examine(
    runtime: Runtime,
    outline: Outline,
    samples: Samples,
    twin: Runtime | None,
    command: list[str],
    progress: Callable[[float, str], None],
) -> tuple[Inspection, list[Result]]:
    """`progress` is told of each layer, as a share of one sample."""
    float_model = FloatModel(twin, outline.inputs) if twin else None
    biases = {bias.layer: bias for bias in outline.biases}
    layers: dict[str, LayerResult] = {}
    disturbance, nan, moves, floats = "", "", 0, 0
    for feeds in samples.runs:
        trace = _trace(runtime, outline, feeds)
        names = _case_names(runtime.path.stem, trace.nodes)
        if float_model:
            float_model.compare(feeds, trace, names)
        disturbance, nan = disturbance or trace.disturbance, nan or _first_nan(trace, feeds)
        islands = flaws.float_islands(trace.nodes)
        apart = [node.role != MOVE and node.in_float and at not in islands for at, node in enumerate(trace.nodes)]
        moves, floats = sum(node.role == MOVE for node in trace.nodes), sum(apart)
        for index, (name, node) in enumerate(zip(names, trace.nodes, strict=True)):
            progress(1 / len(names), node.name)
            if node.role == MOVE or apart[index]:
                continue
            result = replay(runtime.session, runtime.target, name, node, biases.get(node.name))
            layer = _annotated(result, node, biases.get(node.name), islands.get(index))
            layers[name] = _of_samples(layers[name], layer) if name in layers else layer
    results = [
        runtime.session.mark(
            replace(result, command=command, metrics=float_model.metrics(name) if float_model else {}), runtime.target
        )
        for name, result in layers.items()
    ]
    inspection = Inspection(
        model=str(runtime.path),
        environment=runtime.target.name,
        command=command,
        inputs=samples.origin,
        float_model=str(twin.path) if twin else "",
        moves=moves,
        float_nodes=floats,
        nan=nan,
        disturbance=disturbance,
    )
    return inspection, results


def assemble(models: list[Inspection], layers: Sequence[Result], targets: Mapping[str, TargetInfo]) -> Results:
    """The results file, with the layers in graph order."""
    results = outcome.assemble([], targets, complete=True)
    results.models, results.results = models, outcome.settle(layers)
    results.causes = outcome.causes(results.results) | {
        name: CAUSES[name] for r in layers for name in r.explanation if name in CAUSES
    }
    return results


def _of_samples(first: LayerResult, later: LayerResult) -> LayerResult:
    """A layer that runs and cannot be checked on one sample is not cleared by another."""
    pair = first, later
    worst = combined(pair)
    if worst.verdict in PASSED or worst.verdict == "convention":
        worst = next((part for part in pair if not part.is_compared and not part.hidden), worst)
    found = list({flaw.name: flaw for part in (later, first) for flaw in part.flaws}.values())
    return replace(worst, flaws=found, multiply_adds=first.multiply_adds + later.multiply_adds)


def _first_nan(trace: Trace, feeds: Feeds) -> str:
    if not trace.nan or not all(np.isfinite(values).all() for values in feeds.values()):
        return ""
    return next((node.name for node in trace.nodes if node.output and has_nan([node.output.values])), "an output")


def _trace(runtime: Runtime, outline: Outline, feeds: Feeds) -> Trace:
    """If the runtime refuses, add what may be the reason."""
    try:
        return runtime.trace(feeds)
    except RunFailed as error:
        found = [
            f"{bias.layer}: {flaw.message}. {flaw.advice}" for bias in outline.biases for flaw in flaws.of_bias(bias)
        ]
        given = ", ".join(f"{name}: {values.dtype} {list(values.shape)}" for name, values in feeds.items())
        checked = all(port.is_fixed for port in outline.inputs)
        hints = found[:1] or ([] if checked else [f"It was given {given}; {expectation(outline.inputs)}."])
        raise UserError("\n  ".join([str(error), *hints])) from None


def _case_names(model: str, nodes: Sequence[Node]) -> list[str]:
    """Each ends with its node's name. A module that is called twice gets a number before it."""
    seen, names = Counter[str](), []
    for node in nodes:
        seen[node.name] += node.role != MOVE
        count = seen[node.name]
        names.append(f"{model}/{node.name}" if count < 2 else f"{model}/#{count}/{node.name}")
    return names


def _annotated(result: Result, node: Node, bias: Bias | None, island: Flaw | None) -> LayerResult:
    found = [*(flaws.of_bias(bias) if bias else ()), *([island] if island else ())]
    if result.verdict == "not_run":
        result = replace(result, unchecked={"y": result.message}, message=f"unchecked: {result.message}")
    else:
        found += [flaw for check in node.checks for flaw in flaws.of_weights(check)]
    note = "it has no integer kernel here, and ran in float32 between its quantizers" if node.simulated else node.note
    sizes = {"in_float": node.in_float, "hidden": node.hidden, "multiply_adds": node.multiply_adds}
    return as_kind(LayerResult, result, kernel=node.kernel, flaws=found, note=note, **sizes)
