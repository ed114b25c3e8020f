"""Known deviations: what a target is already known to do, accepted by cause."""

import fnmatch
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from qconform.errors import UserError, nearest, unknown
from qconform.files import check_format, convert, read_toml
from qconform.reference.registry import OPS
from qconform.reference.rules import CONVENTIONS, Convention
from qconform.results import BROKE, Result, TargetInfo
from qconform.spec.loader import BUILT_IN
from qconform.targets import DEVICES, covers, frameworks

FORMAT = 1
UNEXPLAINED = "unexplained"


class Entry(Struct, forbid_unknown_fields=True):
    target: str | list[str]
    versions: str
    op: str | list[str]
    #: Conventions; or one of `unexplained`, `error`, `crash` and `timeout`, which need `cases`.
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

    def __post_init__(self) -> None:
        """Our own words may be in any letter case. A target's name may be a file's, so it stays as it is."""
        self.op, self.cause = ([word.strip().lower() for word in _listed(value)] for value in (self.op, self.cause))
        self.device = self.device and self.device.strip().lower()


class KnownFile(Struct, forbid_unknown_fields=True):
    format: int
    known: list[Entry] = []


@dataclass(frozen=True, eq=False)
class Deviation:
    """One target, op and cause of an entry."""

    target: str
    op: str
    cause: str
    entry: Entry
    path: Path

    def concerns(self, target: str, info: TargetInfo) -> bool:
        if not covers(self.target, target) or self.entry.device not in (None, info.device):
            return False
        if self.entry.versions.strip() == "*":
            return True
        try:
            return SpecifierSet(self.entry.versions).contains(Version(info.version), prereleases=True)
        except InvalidVersion:
            return False

    def accepts(self, result: Result) -> bool:
        """Whether the result stays within the cases, the size and the message that the entry states."""
        entry = self.entry
        if entry.cases and not any(fnmatch.fnmatchcase(result.case, pattern) for pattern in entry.cases):
            return False
        return entry.message in result.message and (
            entry.max_abs_error is None or result.error_size <= entry.max_abs_error
        )


def causes_of(result: Result) -> list[str]:
    return [result.verdict] if result.verdict in BROKE else result.explanation or [UNEXPLAINED]


class Known:
    def __init__(self, paths: Sequence[Path] = ()) -> None:
        """The built-in entries, and those in these files."""
        self._by_cause: dict[tuple[str, str], list[Deviation]] = {}
        for path in (*sorted((BUILT_IN / "known").glob("*.toml")), *paths):
            for deviation in _read(path):
                self._by_cause.setdefault((deviation.op, deviation.cause), []).append(deviation)

    def suspects(self, framework: str, op: str) -> frozenset[Convention]:
        """The conventions that the built-in entries name for this op, on any variant and version of the framework.

        A user's entries are left out, so that they never have a say in an explanation.
        """
        return frozenset(
            CONVENTIONS[cause]
            for (name, cause), items in self._by_cause.items()
            if name == op and cause in CONVENTIONS
            if any(item.path.parent == BUILT_IN / "known" and covers(framework, item.target) for item in items)
        )

    def _matches(self, result: Result, info: TargetInfo, cause: str) -> list[Deviation]:
        candidates = self._by_cause.get((result.op, cause), [])
        return [item for item in candidates if item.concerns(result.target, info) and item.accepts(result)]

    def mark(self, result: Result, info: TargetInfo) -> Result:
        """A finding is known if every cause in its explanation is, or in one that fits equally well."""
        if result.is_finding:
            for causes in (causes_of(result), *result.alternatives):
                matches = [self._matches(result, info, cause) for cause in causes]
                if all(matches):
                    reasons = dict.fromkeys(found[0].entry.reason for found in matches)
                    return replace(result, known=True, known_reasons=list(reasons))
        return result

    def stale(
        self,
        results: Sequence[Result],
        targets: Mapping[str, TargetInfo],
        covered: Collection[tuple[str, str]],
    ) -> list[str]:
        """Describe the entries that nothing matched. `covered` names the targets and ops that ran in full."""
        seen = {
            deviation
            for result in results
            if result.is_finding
            for cause in {*causes_of(result), *(name for names in result.alternatives for name in names)}
            for deviation in self._matches(result, targets[result.environment_key], cause)
        }
        ran = {(result.target, result.environment_key) for result in results}
        described = {
            f"{item.path.name}: {item.cause} in {item.op} on {item.target}"
            for items in self._by_cause.values()
            for item in items
            if item not in seen
            and not item.entry.some_cpus
            and (item.target, item.op) in covered
            and any(item.concerns(name, targets[key]) for name, key in ran)
        }
        return sorted(described | self._misspelt({name for name, _ in ran}))

    def _misspelt(self, ran: set[str]) -> set[str]:
        """An entry may be for an adapter that is not here, so a target that only looks misspelt is no error."""
        near = ran | {name.partition("/")[0] for name in ran}
        names = {*near, *frameworks(), *(target.name for each in frameworks().values() for target in each.targets)}
        return {
            f"{path.name}: {unknown('target', target, near)}"
            for path, target in {(item.path, item.target) for items in self._by_cause.values() for item in items}
            if target not in names and not target.endswith(".py") and nearest(target, near)
        }


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _read(path: Path) -> Iterator[Deviation]:
    document = read_toml(path)
    check_format(path, document, FORMAT)
    for number, entry in enumerate(convert(path, document, KnownFile).known):
        if problem := _problem(entry):
            raise UserError(f"{path}: known[{number}].{problem}")
        for target in _listed(entry.target):
            for op in _listed(entry.op):
                yield from (Deviation(target, op, cause, entry, path) for cause in _listed(entry.cause))


def range_problem(versions: str) -> str | None:
    try:
        SpecifierSet("" if versions.strip() == "*" else versions)
    except InvalidSpecifier:
        return f'{versions!r} is not a range; write it like "==2.13.*", ">=2.12" or "*"'
    return None


def _problem(entry: Entry) -> str | None:
    causes = _listed(entry.cause)
    for field, names, choices in (
        ("op", _listed(entry.op), OPS),
        ("cause", causes, [*CONVENTIONS, UNEXPLAINED, *BROKE]),
        ("device", [entry.device] if entry.device is not None else [], DEVICES),
    ):
        for name in names:
            if name not in choices:
                return f"{field}: {unknown(field, name, choices)}"
    if problem := range_problem(entry.versions):
        return f"versions: {problem}"
    if not entry.reason.strip():
        return "reason: is empty; say why this is accepted"
    if not entry.cases and any(cause not in CONVENTIONS for cause in causes):
        return "cases: is missing; without a convention to accept by, an entry must name its cases"
    if UNEXPLAINED in causes and entry.max_abs_error is None:
        return "max_abs_error: is missing; state how large the unexplained difference may be"
    if "error" in causes and not entry.message:
        return "message: is missing; quote a part of the error, so that another error still fails"
    return None
