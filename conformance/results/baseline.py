"""A baseline: what each case gave on a user's own build when it was accepted. Any change for the worse fails."""

import decimal
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from qconform.base.errors import UserError, unknown
from qconform.base.files import listed
from qconform.base.names import DEVICES
from qconform.base.privacy import public_text
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import CONVENTIONS
from qconform.results import braces
from qconform.results.records import BROKE, SKIPPED, UNEXPLAINED, LayerResult, Result

_ROUNDING_UP = decimal.Context(prec=4, rounding=decimal.ROUND_CEILING)
_SIZES = {
    "mismatches": "wrong elements",
    "not_finite": "errors that are not finite",
    "max_abs_error": "as its largest error",
    "total_error": "as the sum of its errors",
}


class Pin(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """What some cases gave. Without a cause, they passed. A cause predicts every element, so it needs no sizes."""

    cause: str | list[str] = []
    mismatches: int | None = None
    not_finite: int | None = None
    max_abs_error: float | None = None
    total_error: float | None = None
    #: Of an error or a wrong shape.
    message: str = ""
    unchecked: list[str] = []
    optional_outputs: int = 0
    cases: str | list[str] = []

    @classmethod
    def of(cls, result: Result) -> "Pin":
        if not result.is_compared:
            return cls(cause=[result.verdict])
        causes = sorted({*result.causes, *(name for names in result.alternatives for name in names)})
        pin = cls(cause=causes, unchecked=sorted(result.unchecked), optional_outputs=result.optional_outputs)
        if result.verdict == "error" or (causes == [UNEXPLAINED] and not result.mismatches):
            return replace(pin, message=_gist(result.message)[:80])
        if causes != [UNEXPLAINED]:
            return pin
        largest, total = (float(_ROUNDING_UP.create_decimal(repr(x))) for x in (result.error_size, result.total_error))
        not_finite = result.not_finite or None
        return replace(
            pin, mismatches=result.mismatches, not_finite=not_finite, max_abs_error=largest, total_error=total or None
        )

    @property
    def was_compared(self) -> bool:
        return not any(name in SKIPPED for name in self.cause)

    def describe(self) -> str:
        return " + ".join(self.cause) or "passed"

    def lost(self, result: Result) -> str:
        """What the result no longer compares."""
        if not result.is_compared:
            return f"it was compared, and is now {result.verdict}" * self.was_compared
        if result.verdict in BROKE or not self.was_compared or any(name in BROKE for name in self.cause):
            return ""
        if omitted := sorted(result.unchecked.keys() - self.unchecked):
            return f"it no longer gives {', '.join(omitted)}"
        return "it gives fewer outputs than it did" * (
            result.elements > 0 and result.optional_outputs < self.optional_outputs
        )

    def exceeded(self, result: Result, *, same_inputs: bool) -> str:
        """How a finding is worse. On other inputs a cause may show in other cases, so its entry alone decides."""
        if not result.is_finding or not self.was_compared:
            return ""
        causes = set(self.cause)
        if result.explanation and (not same_inputs or causes & set(BROKE) or self.message):
            return ""
        if result.explanation and causes == {UNEXPLAINED}:
            return self._larger(result)
        if not any(causes.issuperset(names) for names in (result.causes, *result.alternatives)):
            was = f"showed {self.describe()}" if causes else "passed"
            return f"it {was}, and now shows {' + '.join(result.causes)}"
        if self.message or (causes == {UNEXPLAINED} and not result.mismatches):
            same = self.message and _gist(result.message).startswith(self.message)
            return "" if same else "it fails in another way than it did"
        return self._larger(result)

    def _larger(self, result: Result) -> str:
        for name, words in _SIZES.items():
            now, limit = result.error_size if name == "max_abs_error" else getattr(result, name), getattr(self, name)
            if limit is not None and now > limit:
                return f"it has {now:,.6g} {words}, where {limit:,.6g} was accepted"
        return ""


def _gist(message: str) -> str:
    """The first line, without what varies from run to run: paths, addresses, and a framework's count of its layers."""
    line = public_text(message).partition("\n")[0]
    return re.sub(r"\S*[/\\]\S*|\b0x[0-9a-f]+|\b\d{4,}\b", "#", re.sub(r"_\d+\b", "", line))


class Section(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A `[[baseline]]` table."""

    target: str | list[str]
    device: str
    op: str
    seed: int = 0
    #: The spec files and folders of the run.
    specs: list[str] = []
    results: list[Pin]


class Slot(NamedTuple):
    target: str
    device: str
    case: str


class Pinned(NamedTuple):
    op: str
    seed: int
    specs: tuple[str, ...]
    pin: Pin


class Baseline:
    """A slot has several pins if the accepted run came from several machines or seeds. A result must meet one."""

    def __init__(self) -> None:
        self.slots: dict[Slot, list[Pinned]] = {}

    def __bool__(self) -> bool:
        return bool(self.slots)

    @classmethod
    def of_sections(cls, sections: Sequence[Section]) -> "Baseline":
        baseline = cls()
        for number, section in enumerate(sections):
            for row in section.results:
                pin = replace(row, cause=listed(row.cause), cases=[])
                if problem := _problem(section, pin):
                    raise UserError(f"baseline[{number}].{problem}")
                pinned = Pinned(section.op, section.seed, tuple(section.specs), pin)
                for case in (case for line in listed(row.cases) for case in braces.expand(line)):
                    for target in listed(section.target):
                        baseline.slots.setdefault(Slot(target, section.device, case), []).append(pinned)
                    if len(baseline.slots) > braces.MOST_NAMES:
                        raise UserError(f"baseline: has more than {braces.MOST_NAMES:,} results; split the file")
        return baseline

    def sections(self) -> list[Section]:
        """Cases that gave the same share a row, and targets with the same rows share a section."""
        cases: dict[tuple[str, str, int, tuple[str, ...], str], dict[bytes, set[str]]] = defaultdict(dict)
        for slot, items in self.slots.items():
            for op, seed, specs, pin in items:
                rows = cases[op, slot.device, seed, specs, slot.target]
                rows.setdefault(msgspec.json.encode(pin), set()).add(slot.case)
        shared: dict[bytes, Section] = {}
        for (op, device, seed, specs, target), rows in sorted(cases.items()):
            pins = [replace(msgspec.json.decode(k, type=Pin), cases=braces.contract(v)) for k, v in rows.items()]
            pins.sort(key=lambda pin: (not pin.cause, pin.cause, pin.cases))
            section = Section(target=[], device=device, op=op, seed=seed, specs=list(specs), results=pins)
            section = shared.setdefault(msgspec.json.encode(section), section)
            section.target = [*section.target, target]
        return list(shared.values())

    def add(self, other: "Baseline") -> None:
        for slot, items in other.slots.items():
            self.slots[slot] = [*self.slots.get(slot, []), *items]

    def _items(self, result: Result) -> list[Pinned]:
        items = self.slots.get(Slot(result.target, result.device, result.case), [])
        return [item for item in items if item.seed == result.seed] or items

    def pins(self, result: Result) -> list[Pin]:
        return [item.pin for item in self._items(result)]

    def regression(self, result: Result, *, only_coverage: bool = False) -> str:
        """How the result is worse than was accepted; empty if it is not, or if its case is not listed."""
        items = self._items(result)
        if result.is_compared:
            items = [item for item in items if item.pin.was_compared]
        ways = []
        for item in items:
            # A model's inputs are the user's, and legitimate rounding moves with them from layer to layer.
            same_inputs = item.seed == result.seed and not (
                isinstance(result, LayerResult) and result.verdict == "convention"
            )
            exceeded = "" if only_coverage else item.pin.exceeded(result, same_inputs=same_inputs)
            ways.append(item.pin.lost(result) or exceeded)
        return ways[0] if ways and all(ways) else ""

    def compared(self) -> Iterator[tuple[Slot, Pinned]]:
        for slot, items in self.slots.items():
            if all(item.pin.was_compared for item in items):
                yield slot, items[0]


def _problem(section: Section, pin: Pin) -> str:
    if section.op not in OPS:
        return f"op: {unknown('op', section.op, OPS)}"
    if section.device not in DEVICES:
        return f"device: {unknown('device', section.device, DEVICES)}"
    for name in pin.cause:
        if name not in CONVENTIONS and name not in (UNEXPLAINED, *BROKE, *SKIPPED):
            return f"results: cause: {unknown('cause', name, CONVENTIONS)}"
    if UNEXPLAINED in pin.cause and not pin.message and None in (pin.mismatches, pin.max_abs_error):
        return "results: an unexplained row needs mismatches and max_abs_error; restore them with `qconform accept`"
    return ""
