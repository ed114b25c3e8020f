"""What was asked for, and what of it is not there."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from qconform.base.errors import counted
from qconform.base.names import covers, matches
from qconform.results.baseline import Baseline, Slot
from qconform.results.records import NOTHING_TO_JUDGE, Plan, Result, Results, SweepResult

GONE = "the case or the target is no longer there"
_SWEEP = "-exhaustive"


def split_digest(cases: Iterable[str]) -> str:
    """Shards join only if they were dealt from the same cases, in the same order."""
    return hashlib.sha256("\n".join(cases).encode()).hexdigest()[:12]


def slots(plan: Plan) -> Iterator[Slot]:
    return (Slot(target, plan.device, case) for target in plan.targets for case in plan.cases)


def slot_of(result: Result) -> Slot:
    return Slot(result.target, result.device, result.case)


def absent(plans: Iterable[Plan], results: Iterable[Result]) -> Iterator[tuple[Plan, list[Slot]]]:
    """Each plan that lacks results, with what it lacks."""
    there: dict[tuple[str, str], set[str]] = defaultdict(set)
    for result in results:
        there[result.target, result.device].add(result.case)
    for plan in plans:
        cases = {target: sorted(set(plan.cases) - there[target, plan.device]) for target in plan.targets}
        if lacking := [Slot(target, plan.device, case) for target, names in cases.items() for case in names]:
            yield plan, lacking


def own_results(plan: Plan, results: Results) -> list[Result]:
    cases = set(plan.cases)
    return [r for r in results.results if r.target in plan.targets and r.device == plan.device and r.case in cases]


def named_in_vain(results: Results) -> Iterator[str]:
    """Under pytest one command may have several plans, which then share what was named."""
    commands: dict[bytes, list[Plan]] = defaultdict(list)
    for plan in results.plans:
        if plan.named_targets or plan.named_ops or plan.named_cases:
            commands[msgspec.json.encode(replace(plan, targets={}, cases=[]))].append(plan)
    for plans in commands.values():
        yield from _never_ran(plans[0], [result for plan in plans for result in own_results(plan, results)])


def _never_ran(plan: Plan, own: Sequence[Result]) -> Iterator[str]:
    """Each target, op and case that the user named must be compared somewhere. A shard may have been dealt none."""
    compared = [r for r in own if r.is_compared]
    for flag, names, chooses in (
        ("--target", plan.named_targets, lambda name, r: covers(name, r.target)),
        ("--op", plan.named_ops, lambda name, r: name == r.op),
        (
            "--case",
            plan.named_cases,
            lambda name, r: matches(r.case.removesuffix(_SWEEP * isinstance(r, SweepResult)), name),
        ),
    ):
        for name in names:
            if not any(chooses(name, result) for result in compared):
                chosen = [result for result in own if chooses(name, result)]
                missing = [result for result in chosen if result.verdict == "not_run"]
                if not plan.shard or (missing and flag == "--target"):
                    why = (missing or chosen)[0].message if chosen else "no chosen case has it"
                    yield f"{flag} {name} did not run: {why}"


def unanswered(own: Sequence[Result]) -> list[Result]:
    """Of test vectors. An adapter declares what it lacks, but a file that is not there declares nothing."""
    partial = (r for r in own if r.unchecked or (not r.is_compared and r.message != NOTHING_TO_JUDGE))
    return [result for result in partial if not result.pinned]


def missing_shards(plans: Sequence[Plan]) -> dict[str, list[str]]:
    """Each gap in words, with the shards that are there. A split is of one target, device, seed and code."""
    splits: dict[tuple[str, str, int, str, int], dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for plan in plans:
        part, _, count = plan.shard.partition("/")
        for target, code in plan.targets.items() if part.isdecimal() and count.isdecimal() else ():
            splits[target, plan.device, plan.seed, plan.split, int(count)][code].add(int(part))
    gaps = {}
    for (target, device, _, _, total), by_code in splits.items():
        for parts in by_code.values():
            if len(parts) < total:
                first = next(part for part in range(1, total + 1) if part not in parts)
                other = "ran on another version or adapter" if any(first in p for p in by_code.values()) else ""
                why = other or "is missing, or had other cases or another seed"
                gaps[f"shard {first}/{total} of {target} on {device} {why}"] = [f"{p}/{total}" for p in sorted(parts)]
    return gaps


def joined(plans: Sequence[Plan]) -> list[Plan]:
    """Without repeats, and with each whole split as the plan of one run."""
    splits: dict[bytes, list[Plan]] = defaultdict(list)
    for plan in plans:
        key = replace(plan, cases=[], shard=plan.shard.partition("/")[2]) if plan.shard else plan
        splits[msgspec.json.encode(key)].append(plan)
    kept = []
    for parts in splits.values():
        cases = sorted({case for part in parts for case in part.cases})
        whole = replace(parts[0], shard="", split="", cases=cases)
        kept += list({part.shard: part for part in parts}.values()) if missing_shards(parts) else [whole]
    return kept


def of_baseline(baseline: Baseline, results: Sequence[Result]) -> list[Plan]:
    """What a baseline covers and these results lack."""
    there, lacking = set(map(slot_of, results)), defaultdict(list)
    for slot, _ in baseline.compared():
        if slot not in there:
            lacking[slot.target, slot.device].append(slot.case)
    return [
        Plan(targets={target: ""}, device=device, origin="baseline", cases=sorted(cases))
        for (target, device), cases in sorted(lacking.items())
    ]


def gone(baseline: Baseline, plan: Plan, loaded: Collection[str]) -> list[Result]:
    """A result for each case of the baseline that this command would have run, were the case and target still there.

    `loaded` names the cases of its spec files, chosen or not.
    """
    stems, found = {name.partition("/")[0] for name in loaded}, []
    for (target, device, case), pinned in baseline.compared():
        asked = target in plan.targets or any(covers(name, target) for name in plan.named_targets)
        same_file = case.partition("/")[0] in stems and bool(pinned.specs) == bool(plan.specs)
        in_scope = same_file or list(pinned.specs) == plan.specs
        chosen = pinned.op in (plan.named_ops or [pinned.op]) and any(matches(case, p) for p in plan.named_cases or "*")
        is_there = target in plan.targets and case in loaded
        if device == plan.device and asked and in_scope and chosen and not is_there and not case.endswith(_SWEEP):
            result = Result(case=case, op=pinned.op, target=target, device=device, verdict="not_run", message=GONE)
            found.append(replace(result, seed=plan.seed, environment=target))
    return found


def describe_absent(plan: Plan, lacking: Sequence[Slot]) -> str:
    target, device, case = lacking[0]
    what = f"{counted(len(lacking), 'result')} missing, such as {case} on {target} ({device})"
    return f"the baseline covers more than ran: {what}; add that job's results" if plan.origin == "baseline" else what
