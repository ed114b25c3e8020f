"""Grouping results for a reader: by cause, by op and target, and into dialects."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from qconform.results import BROKE, VERDICTS, Result, Results, Verdict

Kind = Literal["fault", "unexplained", "failure", "convention"]
_ORDER: tuple[Kind, ...] = ("fault", "unexplained", "failure", "convention")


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
        return sum(result.is_new for result in self.results)

    @property
    def targets(self) -> list[str]:
        return sorted({result.environment_key for result in self.results})

    @property
    def ops(self) -> list[str]:
        return sorted({result.op for result in self.results})

    @property
    def example(self) -> Result:
        """The smallest case that shows this cause with the fewest others; a new one, if there is any."""
        return min(self.results, key=lambda r: (r.known, len(r.explanation), bool(r.alternatives), r.elements))


def findings(results: Results) -> list[Finding]:
    """Faults first. A result with several causes counts under each."""
    found: dict[tuple[str, str], Finding] = {}
    for result in results.results:
        if result.is_finding:
            for kind, name, description, advice in _causes(result, results):
                blank = Finding(kind, name, description, advice, [])
                found.setdefault((name, description), blank).results.append(result)
    return sorted(found.values(), key=lambda finding: (_ORDER.index(finding.kind), not finding.new, finding.name))


def _causes(result: Result, results: Results) -> Iterable[tuple[Kind, str, str, str]]:
    if result.verdict in BROKE:
        framework = result.target.partition("/")[0]
        yield (
            "failure",
            f"{result.verdict} in {result.op} on {framework}",
            result.message.partition(":")[0],
            "",
        )
    elif not result.explanation:
        yield (
            "unexplained",
            f"unexplained in {result.op}",
            "No set of known conventions was found to fit.",
            "",
        )
    for name in result.explanation:
        cause = results.causes.get(name)
        fault = cause.fault if cause else result.verdict == "deviates"
        yield (
            "fault" if fault else "convention",
            name,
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


def dialect(results: Iterable[Result]) -> list[str]:
    """The conventions that these results establish."""
    sure = (result for result in results if not result.alternatives and not result.contradicted)
    return sorted({name for result in sure for name in result.explanation})
