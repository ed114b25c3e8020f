"""Finding the setting that avoids a layer's fault, by running the model with it."""

import bisect
import dataclasses
import functools
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from qconform.adapters.inspection.records import Outline, Tuning
from qconform.inspection.inputs.samples import Samples
from qconform.inspection.replay import BIAS_SCALE_IGNORED, REWRITTEN
from qconform.inspection.rows import case_names, judged, rows
from qconform.inspection.runtime import Feeds, RunFailed, Runtime
from qconform.inspection.signal.blame import Progress
from qconform.results.records import PASSED, LayerResult
from qconform.targets.manifest import Target

#: How many layers a remedy is looked for. One that is found also serves the later layers that it puts right.
_SEARCHES = 3


@dataclasses.dataclass
class _Trials:
    runtime: Runtime
    outline: Outline
    feeds: Feeds
    progress: Progress
    #: Why the model did not run in the last trial, if it did not.
    refusal: str = ""

    def right(self, names: Collection[str], variant: str = "", **settings: Any) -> set[str]:
        """Those of these layers that are then right."""
        target = Target(self.runtime.target.framework, variant or self.runtime.target.variant)
        runtime = dataclasses.replace(self.runtime, target=target, settings={**self.runtime.settings, **settings})
        self.progress(0, f"trying {variant or 'other settings'}")
        try:
            trace, self.refusal = runtime.trace(self.feeds), ""
        except RunFailed as error:
            self.refusal = error.reason
            return set()
        own = (row for row in rows(trace, case_names(runtime.path.stem, trace.nodes)) if row.name in names)
        verdicts = [(row.name, judged(runtime, self.outline, row).verdict) for row in own if not trace.disturbance]
        return {name for name, _ in verdicts} - {name for name, got in verdicts if got not in (*PASSED, "convention")}

    def passes(self, name: str, passes: Sequence[str]) -> list[str]:
        """The fewest that must be off for the layer to be right, each found by halving."""

        def helps(without: Sequence[str]) -> bool:
            return bool(self.right([name], without=list(without)))

        def narrowed(found: list[str], rest: Sequence[str]) -> list[str]:
            last = bisect.bisect_left(range(len(rest) - 1), True, key=lambda at: helps([*found, *rest[: at + 1]]))
            more = [rest[last], *found]
            return more if not last or helps(more) else narrowed(more, rest[:last])

        return narrowed([], passes) if passes and helps(passes) else []


def with_remedies(
    runtime: Runtime,
    outline: Outline,
    layers: Mapping[str, LayerResult],
    samples: Samples,
    shown_by: Mapping[str, int],
    progress: Progress,
) -> dict[str, LayerResult]:
    """`shown_by` has, for each layer that deviates, the first sample on which it does."""
    found = dict(layers)
    open_ = [name for name, layer in layers.items() if layer.verdict == "deviates"]
    for _ in range(_SEARCHES):
        if not open_:
            break
        first, index = layers[open_[0]], shown_by[open_[0]]
        alike = [name for name in open_ if shown_by[name] == index]
        changes = _search(_Trials(runtime, outline, samples[index], progress), first, alike, runtime.tuning())
        found |= {name: replace(layers[name], **_fitting(layers[name], own)) for name, own in changes.items()}
        open_ = [name for name in open_[1:] if name not in changes and layers[name].explanation != first.explanation]
    return found


def _fitting(layer: LayerResult, changes: dict[str, Any]) -> dict[str, Any]:
    """A cause that predicts every element stands."""
    return changes | {"explanation": layer.explanation} if layer.explanation else changes


def _search(trials: _Trials, first: LayerResult, names: list[str], tuning: Tuning) -> dict[str, dict[str, Any]]:
    """The fields that change, for each layer that the remedy puts right."""
    name, failed = first.case, list[str]()
    passes = functools.cache(lambda: trials.passes(name, tuning.passes))
    may_be_rewritten = not first.explanation or BIAS_SCALE_IGNORED in first.explanation
    blamed = _blaming(passes()) if may_be_rewritten else {}
    for words, variant, settings in _options(trials, first, tuning, passes):
        right = trials.right(names, variant, **settings)
        if name in right:
            if variant == tuning.as_written or "without" in settings:
                blamed = {"explanation": [REWRITTEN]} | _blaming(passes())
            remedy = f"{words[0].upper()}{words[1:]}. So set up, the model loads and this layer is right."
            return {each: blamed | {"remedy": remedy + "".join(failed)} for each in right}
        if settings:
            outcome = (
                f"the model does not load or run ({trials.refusal})" if trials.refusal else "the layer still deviates"
            )
            failed.append(f" It does not help to {words}: {outcome}.")
    return {name: blamed | {"remedy": f"No setting that was tried avoids it.{''.join(failed)}"}}


def _blaming(passes: list[str]) -> dict[str, Any]:
    message = f"it is right without the optimizer's pass{'es' * (len(passes) > 1)} {', '.join(passes)}"
    return {"explanation": [REWRITTEN], "message": message} if passes else {}


def _options(
    trials: _Trials, layer: LayerResult, tuning: Tuning, passes: Callable[[], list[str]]
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """The words, the variant and the settings of each, those that cost the least speed first."""
    for option in tuning.options:
        if {layer.kernel, *layer.explanation}.intersection(option.helps):
            yield option.words, "", option.settings
    if passes():
        yield tuning.turning_off.format(json.dumps(passes())), "", {"without": passes()}
    target = trials.runtime.target
    manifest = target.framework.manifest
    for variant in manifest.inspects[trials.runtime.kind]:
        if variant != target.variant:
            other = Target(target.framework, variant)
            yield f"run it as {other.name}: {manifest.variants[variant].description}", variant, {}
