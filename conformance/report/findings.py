"""Results grouped by their cause, with what can do the most harm first."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from qconform.results.records import BROKE, Result, Results

Kind = Literal["lost", "fault", "unexplained", "failure", "unspecified", "documented", "convention"]
#: What it takes to meet a finding. One that is new comes first, whatever it takes.
Tier = Literal["new", "ordinary", "particular", "extreme"]
TIERS: tuple[Tier, ...] = get_args(Tier)
_FAILURES = {"error": "It raised an exception.", "crash": "The process died.", "timeout": "It did not answer."}


class Heading(NamedTuple):
    kind: Kind
    name: str
    description: str
    advice: str = ""


@dataclass(frozen=True)
class Finding:
    """Every result that has one cause."""

    kind: Kind
    name: str
    description: str
    advice: str
    results: list[Result]

    @cached_property
    def new(self) -> int:
        """Without those that the tested release has too."""
        return sum(result.is_new and not result.same_as for result in self.results)

    @property
    def status(self) -> str:
        releases = sorted({result.same_as for result in self.results if result.same_as})
        return f"{self.new:,} new" if self.new else f"the same as in {', '.join(releases)}" if releases else "known"

    @property
    def targets(self) -> list[str]:
        return sorted({result.environment_key for result in self.results})

    @property
    def frameworks(self) -> list[str]:
        return sorted({result.framework for result in self.results})

    @property
    def ops(self) -> list[str]:
        return sorted({result.op for result in self.results})

    @property
    def sources(self) -> list[str]:
        """What the frameworks' docs, or the standards that they claim, say of it."""
        return sorted({result.standings[self.name].source for result in self.results if self.name in result.standings})

    @cached_property
    def tier(self) -> Tier:
        if self.new:
            return "new"
        if self.on_ordinary_data:
            return "ordinary"
        return "extreme" if all(result.extreme for result in self.results) else "particular"

    @cached_property
    def on_ordinary_data(self) -> list[Result]:
        """Those with the fewest other causes, so that their figures are this cause's own as far as can be."""
        met = [result for result in self.results if result.ordinary]
        fewest = min((len(result.explanation) for result in met), default=0)
        return [result for result in met if len(result.explanation) == fewest]

    @property
    def share(self) -> float:
        """Of the outputs of the ordinary cases that meet it, those that differ. A failure gives none."""
        met = self.on_ordinary_data
        elements = sum(result.elements for result in met)
        return sum(result.mismatches for result in met) / elements if elements else float(bool(met))

    @property
    def beyond_rounding(self) -> int:
        """How many of its results no sound arithmetic gives."""
        return sum(bool(result.beyond_rounding) for result in self.results)

    @property
    def is_within_rounding(self) -> bool:
        return all(result.beyond_rounding == 0 for result in self.results)

    @cached_property
    def example(self) -> Result:
        """A new result if there is one, and of those the easiest to believe and to work out by hand."""
        return min(
            self.results,
            key=lambda r: (
                r.known,
                bool(r.same_as),
                self.kind == "unexplained" and not r.beyond_rounding,
                r.worst is not None and not all(math.isfinite(float(y)) for y in (r.worst.expected, r.worst.actual)),
                r.contradicted,
                r.extreme,
                not r.native,
                len(r.explanation),
                bool(r.alternatives),
                sum(math.prod(glimpse.shape) for glimpse in r.inputs.values()),
                not r.ordinary,
                r.elements,
            ),
        )


def findings(results: Results) -> list[Finding]:
    """A result with several causes counts under each."""
    found: dict[tuple[Kind, str], Finding] = {}
    for result in results.results:
        for heading in headings(result, results):
            if (key := (heading.kind, heading.name)) not in found:
                found[key] = Finding(*heading, [])
            found[key].results.append(result)
    return sorted(found.values(), key=_rank)


def has_16_bits(result: Result) -> bool:
    """Whether the codes of its output do."""
    return (result.params.get("y_dtype") or result.params.get("dtype")) in ("int16", "uint16")


def steps_of_8_bits(result: Result) -> float:
    """Its largest error, in a unit that is the same share of the range whatever the width of the codes."""
    return (result.steps or 0) / (256 if has_16_bits(result) else 1)


def _rank(finding: Finding) -> tuple[object, ...]:
    steps = max((steps_of_8_bits(result) or 1 for result in finding.on_ordinary_data), default=0)
    return (
        TIERS.index(finding.tier),
        finding.kind == "convention",
        finding.is_within_rounding,
        finding.kind == "failure",  # it is loud, and a wrong number is not
        -finding.share * steps,
        get_args(Kind).index(finding.kind),
        -len(finding.results),
        finding.name,
    )


def headings(result: Result, results: Results) -> Iterable[Heading]:
    """Those of the findings that a result counts under."""
    if not result.is_finding and not result.worse:
        return
    where = f"in {result.op} on {result.framework}"
    if not result.is_finding:
        yield Heading("lost", f"lost coverage {where}", "The baseline compared more than this run does.")
    elif result.verdict in BROKE:
        what = result.message.partition(":")[0][:40] if result.verdict == "error" else result.verdict
        yield Heading("failure", f"{what} {where}", " ".join(result.known_reasons) or _FAILURES[result.verdict])
    elif not result.explanation:
        name = f"unexplained {where}" + ", within rounding" * (result.beyond_rounding == 0)
        yield Heading("unexplained", name, " ".join(result.known_reasons) or "No arithmetic was found that gives this.")
    for name in result.explanation:
        cause = results.causes.get(name)
        fault = cause.fault if cause else result.verdict == "deviates"
        kind: Kind = "fault" if fault or result.gross else "convention"
        yield Heading(
            result.standings[name].kind if name in result.standings else kind,
            f"{name} (gross)" if result.gross and not fault else name,
            cause.description if cause else "",
            cause.advice if cause else "",
        )
