"""Accepting a run: writing or updating the user's file of known deviations, with its baseline."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from packaging.version import InvalidVersion, Version

from qconform.base.errors import UserError
from qconform.base.files import listed, read_text, read_toml
from qconform.base.names import covers
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import CONVENTIONS
from qconform.results import gate, plan
from qconform.results.baseline import Baseline, Pin, Pinned, Section, Slot
from qconform.results.known import FORMAT, Entry, deviations, is_in_range, parse, range_problem
from qconform.results.records import BROKE, UNEXPLAINED, LayerResult, Result, Results

_OWN = " If it is your own, put `--extend FILE` before the command."
_HEAD = f"""\
# What qconform accepts of your build. Review each [[known]] entry: give it your reason, or delete it.
# The [[baseline]] tables say what each case gave, so that any change for the worse fails.
# `qconform accept` rewrites those, so keep your comments above them.
format = {FORMAT}
"""
_WIDTH = 120
_WITHOUT_A_CAUSE = {
    UNEXPLAINED: "No known arithmetic gives these differences.",
    "error": "It raises an exception.",
    "crash": "The process dies.",
    "timeout": "It does not answer.",
}


@dataclass(frozen=True)
class Change:
    """What one case gave before, and gives now. None where the baseline has no word of it."""

    result: Result
    before: Pin | None
    worse: str


@dataclass(frozen=True)
class Draft:
    text: str
    entries: list[Entry]
    changes: list[Change]
    #: `inspect` also names what is wrong with a model's file, and no entry accepts that.
    refused: list[Result]


def draft(results: Results, versions: str | None = None, existing: Path | None = None) -> Draft:
    """TOML that accepts this run and nothing worse. All else in the `existing` file stays.

    `versions` is the range of every new entry, in place of the one version that ran.
    """
    if versions is not None and (problem := range_problem(versions)):
        raise UserError(f"--versions: {problem}")
    if problem := next(iter([*results.problems * (not results.complete), *gate.stopped(results)]), ""):
        raise UserError(f"these results would make a baseline with holes: {problem}")
    entries, baseline = parse(existing, read_toml(existing)) if existing else ([], Baseline())
    fit = [result for result in results.results if _can_be_accepted(result)]
    changes = _update(baseline, fit, results)
    added = list(_entries([r for r in fit if r.is_finding], results, versions, entries, baseline))
    refused = [result for result in results.results if result.is_finding and not _can_be_accepted(result)]
    notes = sorted(
        {f"# No entry can accept {_toml(r.case)}: no op of the reference has its cause.{_OWN}\n" for r in refused}
    )
    head = [_without_baseline(existing)] if existing else [_HEAD, *notes]
    return Draft("\n".join([*head, *map(_entry, added), *map(_section, baseline.sections())]), added, changes, refused)


def _can_be_accepted(result: Result) -> bool:
    is_our_bug = isinstance(result, LayerResult) and result.verdict == "error"
    return result.op in OPS and not is_our_bug and all(name in CONVENTIONS for name in result.explanation)


def _update(baseline: Baseline, fit: Sequence[Result], results: Results) -> list[Change]:
    """Put what each case gave in the place of its pins. Cases that the run did not ask for keep theirs."""
    specs = {slot: tuple(item.specs) for item in results.plans for slot in plan.slots(item)}
    specs |= {plan.slot_of(layer): (model.model,) for model in results.models for layer in results.layers(model)}
    vectors = {slot for item in results.plans if item.origin == "vectors" for slot in plan.slots(item)}
    by_slot: dict[Slot, list[Result]] = defaultdict(list)
    for result in fit:
        by_slot[plan.slot_of(result)].append(result)
    changes = []
    for slot, own in by_slot.items():
        old = baseline.slots.get(slot, [])
        # Format 1 called a case exact although nothing in it was judged.
        worth_pinning = (
            bool(old) or slot in vectors or any(r.is_compared and (r.elements or not r.unjudged) for r in own)
        )
        where = old[0].specs if old else specs.get(slot, ())
        new = [Pinned(r.op, r.seed, where, Pin.of(r)) for r in own] * worth_pinning
        for result in own:
            before = baseline.pins(result)
            if worth_pinning and Pin.of(result) not in before:
                changes.append(Change(result, before[0] if before else None, baseline.regression(result)))
        other_seeds = [item for item in old if item.seed not in {r.seed for r in own}]
        baseline.slots |= {slot: [*other_seeds, *new]} if new else {}
    return changes


def _entries(
    findings: Iterable[Result], results: Results, versions: str | None, present: list[Entry], baseline: Baseline
) -> Iterator[Entry]:
    """One for each cause that the file does not accept yet, with all the ops and targets that have it alike."""
    accepted = defaultdict(list)
    for item in deviations(Path(), present, baseline):
        accepted[item.op, item.cause].append(item)
    ops: dict[tuple[str, str, str, str], set[str]] = defaultdict(set)
    for result in findings:
        info = results.info(result)
        for cause in result.causes:
            if not any(
                item.concerns(result.target, info) and item.accepts(result) for item in accepted[result.op, cause]
            ):
                ops[cause, versions or _range(result.target, info.version, present), result.device, result.target].add(
                    result.op
                )
    targets = defaultdict(list)
    for (cause, span, device, target), its_ops in sorted(ops.items()):
        targets[cause, span, device, tuple(sorted(its_ops))].append(target)
    for (cause, span, device, own), names in sorted(targets.items(), key=lambda item: _harm(item[0][0])):
        described = CONVENTIONS.get(cause)
        what = "A fault. " * described.fault + described.description if described else _WITHOUT_A_CAUSE[cause]
        yield Entry(names, span, list(own), cause, f"Not reviewed yet. {what}", device)


def _harm(cause: str) -> int:
    return 0 if cause in (UNEXPLAINED, *BROKE) else 1 if CONVENTIONS[cause].fault else 2


def _range(target: str, version: str, present: list[Entry]) -> str:
    """That of the target's other entries, or else the one version."""
    for entry in present:
        if any(covers(name, target) for name in listed(entry.target)) and is_in_range(version, entry.versions):
            return entry.versions
    try:
        return f"=={Version(version).public}"
    except InvalidVersion:
        return "*"


def _without_baseline(path: Path) -> str:
    """The user's part of the file, with its comments."""
    document = tomlkit.parse(read_text(path).replace("\r\n", "\n"))
    document["format"] = FORMAT
    document.pop("baseline", None)
    if isinstance(inline := document.get("known"), tomlkit.items.Array):  # tables cannot be added to this form
        del document["known"]
        document.update({"known": inline.unwrap()} if inline else {})
    return document.as_string().rstrip() + "\n"


def _entry(entry: Entry) -> str:
    names = ("cause", "target", "versions", "device", "op", "reason")
    return "[[known]]\n" + "".join(f"{name} = {_toml(getattr(entry, name))}\n" for name in names)


def _section(section: Section) -> str:
    fields = msgspec.to_builtins(section)
    rows = (", ".join(f"{key} = {_toml(value, key)}" for key, value in row.items()) for row in fields.pop("results"))
    head = "".join(f"{key} = {_toml(value, key)}\n" for key, value in fields.items())
    return f"[[baseline]]\n{head}results = [\n" + "".join(f"  {{ {row} }},\n" for row in rows) + "]\n"


def _toml(value: Any, key: str = "") -> str:
    if isinstance(value, list) and len(value) == 1 and key not in ("specs", "unchecked"):
        value = value[0]
    if isinstance(value, list) and key == "cases":
        lines = [""]
        for word in map(_toml, value):
            lines += [""] * (bool(lines[-1]) and len(lines[-1]) + len(word) > _WIDTH)
            lines[-1] += f" {word},"
        return f"[{lines[0][1:-1]}]" if len(lines) == 1 else "[\n" + "".join(f"   {line}\n" for line in lines) + "  ]"
    if isinstance(value, float):
        return "inf" if value == math.inf else re.sub(r"\.0$", "", repr(value))
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
