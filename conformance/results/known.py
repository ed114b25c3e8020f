"""Known deviations: what a target is already known to do, accepted by cause and held in place by a baseline."""

import fnmatch
import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from qconform.base.errors import UserError, nearest, unknown
from qconform.base.files import BUILT_IN, check_format, convert, listed, read_toml
from qconform.base.names import DEVICES, covers
from qconform.base.privacy import public_text, without_secrets
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import CONVENTIONS, Convention
from qconform.results.baseline import Baseline, Section
from qconform.results.records import BROKE, UNEXPLAINED, Result, Standing, TargetInfo

FORMAT = 2


class Entry(Struct, forbid_unknown_fields=True):
    target: str | list[str]
    versions: str
    op: str | list[str]
    #: Conventions; or one of `unexplained`, `error`, `crash` and `timeout`, which need `cases` or a baseline.
    cause: str | list[str]
    reason: str
    device: str | None = None
    cases: list[str] = []
    max_abs_error: float | None = None
    #: Text that the result's message must contain.
    message: str = ""
    #: It shows on some CPUs only, so a run without it does not make the entry stale.
    some_cpus: bool = False
    #: It was read in the framework's source, and no run has shown it yet.
    from_source: bool = False
    #: How its harmful causes stand to the framework's docs, or to the standard that it claims: they depart from
    #: what is promised, they are what is promised, or nothing is promised.
    standing: Literal["fault", "documented", "unspecified"] | None = None
    #: Where that can be read, and what it says.
    source: str = ""

    def __post_init__(self) -> None:
        """Our own words may be in any letter case. A target's name may be a file's, so it stays as it is."""
        self.op, self.cause = ([word.strip().lower() for word in listed(value)] for value in (self.op, self.cause))
        self.device = self.device and self.device.strip().lower()


class KnownFile(Struct, forbid_unknown_fields=True):
    format: int
    known: list[Entry] = []
    baseline: list[Section] = []


@dataclass(frozen=True, eq=False)
class Deviation:
    """One target, op and cause of an entry."""

    target: str
    op: str
    cause: str
    entry: Entry
    path: Path
    #: That of its own file.
    baseline: Baseline

    @property
    def built_in(self) -> bool:
        return self.path.parent == BUILT_IN / "known"

    def concerns(self, target: str, info: TargetInfo) -> bool:
        on_it = covers(self.target, target) and self.entry.device in (None, info.device)
        return on_it and is_in_range(info.version, self.entry.versions)

    def accepts(self, result: Result) -> bool:
        """Whether the result stays within the cases, the size and the message that the entry states."""
        entry = self.entry
        if entry.cases:
            if not any(fnmatch.fnmatchcase(result.case, pattern) for pattern in entry.cases):
                return False
        elif self.cause not in CONVENTIONS and not any(self.cause in pin.cause for pin in self.baseline.pins(result)):
            return False
        quoted = entry.message in result.message or _as_stored(entry.message) in _as_stored(result.message)
        return quoted and (entry.max_abs_error is None or result.error_size <= entry.max_abs_error)


def _as_stored(message: str) -> str:
    return public_text(without_secrets(message))


@functools.cache
def is_in_range(version: str, versions: str) -> bool:
    if versions.strip() == "*":
        return True
    try:
        return SpecifierSet(versions).contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


_shipped = functools.cache(read_toml)


class Known:
    def __init__(self, paths: Sequence[Path] = ()) -> None:
        """The built-in entries, and the entries and baselines in these files."""
        self._by_cause: dict[tuple[str, str], list[Deviation]] = {}
        self.baseline = Baseline()
        for path in (*sorted((BUILT_IN / "known").glob("*.toml")), *paths):
            entries, baseline = parse(path, read_toml(path) if path in paths else _shipped(path))
            self.baseline.add(baseline)
            for deviation in deviations(path, entries, baseline):
                self._by_cause.setdefault((deviation.op, deviation.cause), []).append(deviation)

    def hints(self, framework: str, op: str) -> frozenset[Convention]:
        """The conventions that the built-in entries name for this op, on any variant and version of the framework.

        A user's entries are left out, so that they never have a say in an explanation.
        """
        return frozenset(
            CONVENTIONS[cause]
            for (name, cause), items in self._by_cause.items()
            if name == op and cause in CONVENTIONS
            if any(item.built_in and covers(framework, item.target) for item in items)
        )

    def _matches(self, result: Result, info: TargetInfo, cause: str) -> list[Deviation]:
        candidates = self._by_cause.get((result.op, cause), [])
        return [item for item in candidates if item.concerns(result.target, info) and item.accepts(result)]

    def mark(self, result: Result, info: TargetInfo) -> Result:
        """Say whether a result is accepted. What other files said of it stands, unless a baseline here lists it.

        A finding is known if every cause in its explanation is, or in one that fits equally well, and if it is no
        worse than the baseline. A user's file without a baseline accepts its causes wherever they show.
        """
        anywhere = False
        for causes in _acceptable(result):
            matches = {cause: self._matches(result, info, cause) for cause in causes}
            if all(matches.values()):
                own = {cause: [item for item in found if not item.built_in] for cause, found in matches.items()}
                faults = [cause for cause in causes if cause in CONVENTIONS and CONVENTIONS[cause].fault] or causes
                anywhere = anywhere or all(any(not item.baseline for item in found) for found in own.values())
                reasons = list(dict.fromkeys(found[0].entry.reason for found in matches.values()))
                result = replace(
                    result,
                    known=True,
                    known_reasons=result.known_reasons or reasons,
                    standings=result.standings or _standings(result, matches),
                    excused=result.excused or all(own[cause] for cause in faults),
                )
        if self.baseline.pins(result):
            worse = self.baseline.regression(result, only_coverage=anywhere)
            result = replace(result, worse=worse, pinned=not worse)
        if result.worse:
            return replace(result, known=False, known_reasons=[], standings={}, excused=False, same_as="")
        return replace(result, same_as=self._same_as(result, info)) if result.is_new or result.same_as else result

    def _same_as(self, result: Result, info: TargetInfo) -> str:
        """The tested release, such as "2.13", if the result would be known there."""
        for causes in (result.causes, *result.alternatives) if result.is_new else ():
            shipped = [item for item in self._by_cause.get((result.op, causes[0]), []) if item.built_in]
            releases = {name for item in shipped for name in re.findall(r"\d+(?:\.\d+)+", item.entry.versions)}
            for release in sorted(releases):
                if all(self._matches(result, replace(info, version=release), cause) for cause in causes):
                    return ".".join(release.split(".")[:2])
        return ""

    def stale(
        self,
        results: Sequence[Result],
        targets: Mapping[str, TargetInfo],
        covered: Collection[tuple[str, str]],
        installed: Collection[str],
    ) -> list[str]:
        """Describe the entries that nothing matched. `covered` names the targets and ops that ran in full.

        `installed` names every framework and target that could have run.
        """
        seen = {
            deviation
            for result in results
            for cause in {name for names in _acceptable(result) for name in names}
            for deviation in self._matches(result, targets[result.environment_key], cause)
        }
        ran = {(result.target, result.environment_key) for result in results}
        described = {
            f"{item.path.name}: {item.cause} in {item.op} on {item.target}"
            for items in self._by_cause.values()
            for item in items
            if item not in seen
            and not (item.entry.some_cpus or item.entry.from_source)
            and (item.target, item.op) in covered
            and any(item.concerns(name, targets[key]) for name, key in ran)
        }
        return sorted(described | self._misspelt({name for name, _ in ran}, installed))

    def _misspelt(self, ran: set[str], installed: Collection[str]) -> set[str]:
        """An entry may be for an adapter that is not here, so a target that only looks misspelt is no error."""
        near = ran | {name.partition("/")[0] for name in ran}
        names = {*near, *installed}
        return {
            f"{path.name}: {unknown('target', target, near)}"
            for path, target in {(item.path, item.target) for items in self._by_cause.values() for item in items}
            if target not in names and not target.endswith(".py") and nearest(target, near)
        }


def _acceptable(result: Result) -> list[list[str]]:
    """The lists of causes that accept a result. An entry for an unexplained one still holds once it is explained."""
    if not result.is_finding:
        return []
    return [result.causes, *result.alternatives, *[[UNEXPLAINED]] * bool(result.explanation)]


def _is_harmful(cause: str) -> bool:
    return cause not in CONVENTIONS or CONVENTIONS[cause].fault


def _standings(result: Result, matches: Mapping[str, Sequence[Deviation]]) -> dict[str, Standing]:
    """Of the causes that do harm here. Where several entries match, the first speaks."""
    return {
        cause: Standing(item.entry.standing, item.entry.source)
        for cause, found in matches.items()
        for item in reversed(found)
        if item.entry.standing
        if _is_harmful(cause) or (result.gross and not any(map(_is_harmful, item.entry.cause)))
    }


def unmarked(result: Result) -> Result:
    return replace(result, known=False, known_reasons=[], standings={}, excused=False, pinned=False, worse="")


def parse(path: Path, document: Any) -> tuple[list[Entry], Baseline]:
    check_format(path, document, FORMAT)
    file = convert(path, document, KnownFile)
    for number, entry in enumerate(file.known):
        if problem := _problem(entry, leans_on_baseline=bool(file.baseline) and not entry.cases):
            raise UserError(f"{path}: known[{number}].{problem}")
    try:
        return file.known, Baseline.of_sections(file.baseline)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def deviations(path: Path, entries: Sequence[Entry], baseline: Baseline) -> Iterator[Deviation]:
    for entry in entries:
        for target in listed(entry.target):
            for op in listed(entry.op):
                yield from (Deviation(target, op, cause, entry, path, baseline) for cause in listed(entry.cause))


def range_problem(versions: str) -> str | None:
    try:
        SpecifierSet("" if versions.strip() == "*" else versions)
    except InvalidSpecifier:
        return f'{versions!r} is not a range; write it like "==2.13.*", ">=2.12" or "*"'
    return None


def _problem(entry: Entry, *, leans_on_baseline: bool) -> str | None:
    causes = listed(entry.cause)
    for field, names, choices in (
        ("op", listed(entry.op), OPS),
        ("cause", [cause for cause in causes if cause not in CONVENTIONS], [*CONVENTIONS, UNEXPLAINED, *BROKE]),
        ("device", [entry.device] if entry.device is not None else [], DEVICES),
    ):
        for name in names:
            if name not in choices:
                return f"{field}: {unknown(field, name, choices)}"
    if problem := range_problem(entry.versions):
        return f"versions: {problem}"
    if not entry.reason.strip():
        return "reason: is empty; say why this is accepted"
    if bool(entry.standing) != bool(entry.source.strip()):
        return "source: goes with standing; give both, the source saying where the framework makes its promise, or none"
    if leans_on_baseline:
        return None
    if not entry.cases and any(cause not in CONVENTIONS for cause in causes):
        return "cases: is missing; without a convention to accept by, an entry must name its cases"
    if UNEXPLAINED in causes and entry.max_abs_error is None:
        return "max_abs_error: is missing; state how large the unexplained difference may be"
    if "error" in causes and not entry.message:
        return "message: is missing; quote a part of the error, so that another error still fails"
    return None
