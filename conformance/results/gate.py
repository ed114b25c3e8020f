"""The gate. Status 0 says: all that was asked for was compared, and nothing is worse than what was accepted.

Every command, pytest, and each report takes its status from `decide`, and from nowhere else.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from qconform.base.errors import counted
from qconform.results import plan as planning
from qconform.results.records import CUT_OFF, Inspection, Result, Results, is_flawed


@dataclass(frozen=True)
class Decision:
    #: Why the run cannot be judged, whatever it found.
    mishaps: Sequence[str] = ()
    #: What is worse than was accepted.
    failures: Sequence[str] = ()
    #: What was not compared. A failure elsewhere stands all the same.
    gaps: Sequence[str] = ()

    @property
    def status(self) -> int:
        return 2 if self.mishaps else 1 if self.failures else 2 if self.gaps else 0

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys([*self.mishaps, *self.failures, *self.gaps]))

    @property
    def headline(self) -> str:
        return ("Passed: nothing is worse than what is accepted.", "FAILED.", "NOT PROVEN.")[self.status]


def decide(results: Results, regressions: Sequence[str] | None = None, doubts: Sequence[str] = ()) -> Decision:
    """For `diff`, an earlier run is what is accepted: `regressions` from it stand in for the results' own marks."""
    own = mishaps(results)
    if not results.complete:
        own += planning.missing_shards(results.plans)
        own += _absent(results, "baseline")
    own = own or ([] if results.complete else ["the run is incomplete"])
    if regressions is not None:
        return Decision(own, regressions, doubts)
    return Decision(own, list(_failures(results)), list(_gaps(results)))


def mishaps(results: Results) -> list[str]:
    """What no other run can make up for."""
    found = [*results.problems, *([] if results.problems else _absent(results, "run", "vectors"))]
    for model in results.models:
        if model.disturbance:
            found.append(f"{model.model}: the inspection does not hold for the untouched model on {model.environment}")
    found += stopped(results)
    if CUT_OFF not in found:
        found += [gap for gap in planning.named_in_vain(results) if not gap.endswith(tuple(results.problems))]
    if not found and not results.models and not any(result.is_compared for result in results.results):
        missing = [result for result in results.results if result.verdict == "not_run"]
        reasons = list(dict.fromkeys(result.message for result in missing or results.results))
        found.append("nothing ran: " + (reasons[0] if len(reasons) == 1 else "no target that is here has these cases"))
    return list(dict.fromkeys(found))


def stopped(results: Results) -> Iterator[str]:
    """The targets whose results are not all of one working build."""
    for target, result in {r.target: r for r in reversed(results.results) if r.cut_off}.items():
        yield f"{target} stopped running at {result.case}: {result.message}"
    for name, info in results.targets.items():
        if info.outdated:
            yield f"{name}: some results are from before its files changed; run those too, or leave out --resume"


def _absent(results: Results, *origins: str) -> Iterator[str]:
    plans = (plan for plan in results.plans if plan.origin in origins)
    return (planning.describe_absent(*gap) for gap in planning.absent(plans, results.results))


def fails(result: Result, model: Inspection | None = None) -> bool:
    """Whether this result alone gives status 1. A wrong layer makes the user's model wrong, whoever knew of it."""
    if model is None:
        return result.is_new
    wrong = result.verdict == "deviates" and (model.strict or not (result.known and result.excused))
    return wrong or is_flawed(result) or (result.is_new and result.verdict != "error")


def _failures(results: Results) -> Iterator[str]:
    for model in results.models:
        where = _where(model)
        if model.nan:
            yield f"{where}: finite inputs give NaN, first at {model.nan}"
        if failing := [layer for layer in results.layers(model) if fails(layer, model)]:
            yield f"{where}: {counted(len(failing), _unit(model))} wrong or new, first {_layer(failing[0])}"
    new = [result for result in results.cases() if fails(result)]
    if worse := [result for result in new if result.worse]:
        first = f"{worse[0].case} on {worse[0].environment_key}: {worse[0].worse}"
        yield f"{counted(len(worse), 'result')} worse than the baseline, such as {first}"
    by_release = Counter(f"{r.target.partition('/')[0]} {r.same_as}" * bool(r.same_as) for r in new if not r.worse)
    for release, count in sorted(by_release.items()):
        if release:
            yield f"{counted(count, 'result')} the same as in {release}, but not accepted for this version"
        else:
            yield f"{counted(count, 'result')} outside the known deviations"


def _gaps(results: Results) -> Iterator[str]:
    for model in results.models:
        layers, where = results.layers(model), _where(model)
        unchecked = [layer for layer in layers if not layer.is_compared and not layer.in_float]
        if broken := [layer for layer in layers if layer.verdict == "error"]:
            yield f"{where}: qconform failed on {_layer(broken[0])} ({broken[0].message}); please report this bug"
        elif not any(layer.is_compared for layer in layers):
            other = "a format that qconform reads" if model.checkpoint else "8-bit layers, or another --target"
            yield f"{where}: no {_unit(model)} could be checked; give a model with {other}"
        elif unchecked and not model.allow_unchecked:
            what = f"{counted(len(unchecked), f'quantized {_unit(model)}')} not checked, first {_layer(unchecked[0])}"
            yield f"{where}: {what}; --allow-unchecked accepts that"
    for plan in results.plans:
        if plan.origin == "vectors" and (lacking := planning.unanswered(planning.own_results(plan, results))):
            yield (
                f"{len(lacking):,} of {counted(len(plan.cases), 'case')} not answered in full, such as "
                f"{lacking[0].case}; add the outputs, or accept the gaps with `qconform draft-known` and --known"
            )


def _unit(model: Inspection) -> str:
    return "tensor" if model.checkpoint else "layer"


def _where(model: Inspection) -> str:
    return model.model if model.checkpoint else f"{model.model} on {model.environment}"


def _layer(result: Result) -> str:
    return result.case.partition("/")[2]
