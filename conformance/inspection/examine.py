"""One model on one target: run it on each sample, and make a result of each layer."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from qconform import outcome
from qconform.adapters.inspection import IN_FLOAT, MOVE, Bias, Node, Outline, Trace
from qconform.errors import UserError
from qconform.inspection import flaws
from qconform.inspection.inputs import Feeds, Samples, expectation
from qconform.inspection.replay import CAUSES, combined, replay
from qconform.inspection.runtime import RunFailed, Runtime
from qconform.inspection.sqnr import FloatModel
from qconform.results import Flaw, Inspection, Result, Results, TargetInfo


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
    layers: dict[str, Result] = {}
    disturbance, moves = "", 0
    for feeds in samples.runs:
        trace = _trace(runtime, outline, feeds)
        names = _case_names(runtime.path.stem, trace.nodes)
        if float_model:
            float_model.compare(feeds, trace, names)
        disturbance, moves = disturbance or trace.disturbance, sum(node.role == MOVE for node in trace.nodes)
        islands = flaws.float_islands(trace.nodes, [node.unchecked == IN_FLOAT for node in trace.nodes])
        for index, (name, node) in enumerate(zip(names, trace.nodes, strict=True)):
            progress(1 / len(names), node.name)
            if node.role == MOVE:
                continue
            result = replay(runtime.session, runtime.target, name, node, biases.get(node.name))
            if first := layers.get(name):
                layers[name] = replace(
                    combined([first, result]), kernel=first.kernel, flaws=first.flaws, note=first.note
                )
            else:
                layers[name] = _annotated(result, node, biases.get(node.name), islands.get(index))
    results = [
        replace(result, command=command, metrics=float_model.metrics(name) if float_model else {})
        for name, result in layers.items()
    ]
    inspection = Inspection(
        model=str(runtime.path),
        environment=runtime.target.name,
        command=command,
        inputs=samples.origin,
        float_model=str(twin.path) if twin else "",
        moves=moves,
        disturbance=disturbance,
    )
    return inspection, results


def assemble(models: list[Inspection], layers: Sequence[Result], targets: Mapping[str, TargetInfo]) -> Results:
    """The results file, with the layers in graph order."""
    results = outcome.assemble([], targets, complete=True)
    results.models, results.results = models, outcome.settle(layers)
    conventions = [
        replace(r, explanation=[name for name in r.explanation if name not in CAUSES]) for r in results.results
    ]
    results.causes = outcome.causes(conventions) | {
        name: CAUSES[name] for r in layers for name in r.explanation if name in CAUSES
    }
    return results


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


def _annotated(result: Result, node: Node, bias: Bias | None, island: Flaw | None) -> Result:
    found = [*(flaws.of_bias(bias) if bias else ()), *([island] if island else ())]
    if result.verdict == "not_run":
        result = replace(result, unchecked={"y": result.message}, message=f"unchecked: {result.message}")
    else:
        found += [flaw for check in node.checks for flaw in flaws.of_weights(check)]
    note = "it has no integer kernel here, and ran in float32 between its quantizers" if node.simulated else node.note
    return replace(result, kernel=node.kernel, flaws=found, note=note)
