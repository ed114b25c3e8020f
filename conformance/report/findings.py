"""Grouping results for a reader: by cause, by op and target, and into dialects."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from qconform.results.records import BROKE, SKIPPED, VERDICTS, Result, Results, Verdict

Kind = Literal["lost", "fault", "unexplained", "failure", "convention"]
_ORDER: tuple[Kind, ...] = ("lost", "fault", "unexplained", "failure", "convention")
_FAILURES = {"error": "It raised an exception.", "crash": "The process died.", "timeout": "It did not answer."}


@dataclass
class Finding:
    """Every result that has one cause."""

    kind: Kind
    name: str
    description: str
    advice: str
    results: list[Result]

    @property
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
    def ops(self) -> list[str]:
        return sorted({result.op for result in self.results})

    @property
    def example(self) -> Result:
        """The smallest case that shows this cause with the fewest others; a new one, if there is any."""
        return min(
            self.results,
            key=lambda r: (
                r.known,
                bool(r.same_as),
                not r.native,
                r.contradicted,
                len(r.explanation),
                bool(r.alternatives),
                r.elements,
            ),
        )


def findings(results: Results) -> list[Finding]:
    """Faults first, then what is new, then what is most widespread. A result with several causes counts under each."""
    found: dict[str, Finding] = {}
    for result in results.results:
        for kind, name, description, advice in causes_of(result, results):
            if name not in found:
                found[name] = Finding(kind, name, description, advice, [])
            found[name].results.append(result)
    return sorted(
        found.values(),
        key=lambda finding: (_ORDER.index(finding.kind), not finding.new, -len(finding.results), finding.name),
    )


def causes_of(result: Result, results: Results) -> Iterable[tuple[Kind, str, str, str]]:
    """The kind, name, description and advice of each finding that a result counts under."""
    where = f"in {result.op} on {result.target.partition('/')[0]}"
    if not result.is_finding:
        if result.worse:
            yield "lost", f"lost coverage {where}", "The baseline compared more than this run does.", ""
        return
    if result.verdict in BROKE:
        what = result.message.partition(":")[0][:40] if result.verdict == "error" else result.verdict
        yield "failure", f"{what} {where}", " ".join(result.known_reasons) or _FAILURES[result.verdict], ""
    elif not result.explanation:
        sentence = " ".join(result.known_reasons) or "No set of known conventions was found to fit."
        yield "unexplained", f"unexplained {where}", sentence, ""
    for name in result.explanation:
        cause = results.causes.get(name)
        fault = cause.fault if cause else result.verdict == "deviates"
        yield (
            "fault" if fault or result.gross else "convention",
            f"{name} (gross)" if result.gross and not fault else name,
            cause.description if cause else "",
            cause.advice if cause else "",
        )


def matrix(results: Results) -> dict[str, dict[str, list[Result]]]:
    """The results by op, then by target."""
    cells: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results.results:
        cells[result.op][result.environment_key].append(result)
    return {op: dict(row) for op, row in sorted(cells.items())}


def tally(results: Iterable[Result]) -> dict[Verdict, int]:
    counts = Counter(result.verdict for result in results)
    return {verdict: counts[verdict] for verdict in VERDICTS if counts[verdict]}


def _dialect(results: Iterable[Result]) -> list[str]:
    """The conventions that these results establish."""
    sure = (result for result in results if not result.alternatives and not result.contradicted)
    return sorted({name for result in sure for name in result.explanation})


def dialects(results: Results) -> dict[str, dict[str, list[str]]]:
    """By op, the dialect of each target that ran it."""
    return {
        op: {
            target: _dialect(cell)
            for target, cell in sorted(row.items())
            if any(result.verdict not in SKIPPED for result in cell)
        }
        for op, row in matrix(results).items()
    }
