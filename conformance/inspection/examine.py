"""One model on one target: run it on each sample, and make a result of each layer."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from qconform.adapters.inspection.records import MOVE, Outline, Trace, has_nan
from qconform.base.errors import UserError
from qconform.inspection import flaws
from qconform.inspection.inputs.ports import expectation
from qconform.inspection.inputs.samples import Samples
from qconform.inspection.remedies import with_remedies
from qconform.inspection.replay import CAUSES
from qconform.inspection.rows import case_names, judged, of_samples, rows
from qconform.inspection.runtime import Absent, Feeds, RunFailed, Runtime
from qconform.inspection.signal.blame import Blame, Progress
from qconform.inspection.signal.sqnr import FloatModel
from qconform.results import outcome
from qconform.results.records import Inspection, LayerResult, Result, Results, TargetInfo


def examine(
    runtime: Runtime,
    outline: Outline,
    samples: Samples,
    original: Runtime | None,
    command: list[str],
    progress: Progress,
    *,
    experiments: bool = True,
) -> tuple[Inspection, list[Result]]:
    """`progress` is told of each layer, as a share of one sample, and of each experiment."""
    float_model = FloatModel(original, outline.inputs) if original else None
    blame = Blame(runtime, float_model, progress) if float_model and experiments else None
    layers: dict[str, LayerResult] = {}
    shown_by: dict[str, int] = {}
    inspection = Inspection(model=str(runtime.path), environment=runtime.target.name, command=command, inputs="")
    for index, feeds in enumerate(samples):
        trace = _trace(runtime, outline, feeds)
        names = case_names(runtime.path.stem, trace.nodes)
        if float_model:
            compared = float_model.compare(feeds, trace, names)
            if blame:
                blame.add(compared)
        own = list(rows(trace, names))
        for row in own:
            progress(1 / len(own), row.node.name)
            layer = judged(runtime, outline, row)
            layers[row.name] = of_samples(layers[row.name], layer) if row.name in layers else layer
            if layer.verdict == "deviates":
                shown_by.setdefault(row.name, index)
        moves = sum(node.role == MOVE for node in trace.nodes)
        inspection = replace(
            inspection,
            moves=moves,
            float_nodes=len(trace.nodes) - moves - len(own),
            disturbance=inspection.disturbance or trace.disturbance,
            nan=inspection.nan or _first_nan(trace, feeds),
            providers=trace.providers,
        )
        del trace, own  # before the next is made
    if experiments:
        layers = with_remedies(runtime, outline, layers, samples, shown_by, progress)
    if float_model:
        layers = {name: replace(layer, metrics=float_model.metrics(name)) for name, layer in layers.items()}
        inspection = float_model.described(inspection)
    if blame:
        layers, inspection = blame.concluded(layers, samples), replace(inspection, experiments=blame.cost)
    results = [runtime.session.mark(replace(layer, command=command), runtime.target) for layer in layers.values()]
    return replace(inspection, inputs=samples.origin, conversions=samples.conversions), results


def assemble(models: list[Inspection], layers: Sequence[Result], targets: Mapping[str, TargetInfo]) -> Results:
    """The results file, with the layers in graph order."""
    results = outcome.assemble([], targets, complete=True)
    results.models, results.results = models, outcome.settle(layers)
    results.causes = outcome.causes(results.results) | {
        name: CAUSES[name] for r in layers for name in r.explanation if name in CAUSES
    }
    return results


def _first_nan(trace: Trace, feeds: Feeds) -> str:
    if not trace.nan or not all(np.isfinite(values).all() for values in feeds.values()):
        return ""
    return next((node.name for node in trace.nodes if node.output and has_nan([node.output.values])), "an output")


def _trace(runtime: Runtime, outline: Outline, feeds: Feeds) -> Trace:
    """If the runtime refuses, add what may be the reason."""
    try:
        return runtime.trace(feeds)
    except Absent:
        raise
    except RunFailed as error:
        found = [
            f"{bias.layer}: {flaw.message}. {flaw.advice}" for bias in outline.biases for flaw in flaws.of_bias(bias)
        ]
        given = ", ".join(f"{name}: {values.dtype} {list(values.shape)}" for name, values in feeds.items())
        checked = all(port.is_fixed for port in outline.inputs)
        hints = found[:1] or ([] if checked else [f"It was given {given}; {expectation(outline.inputs)}."])
        raise UserError("\n  ".join([str(error), *hints])) from None
