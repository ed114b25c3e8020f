"""Results side by side: the scoreboard, ops by targets, and dialects."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from qconform.report.findings import Kind, headings
from qconform.results.records import BROKE, UNEXPLAINED, VERDICTS, Result, Results, Verdict

#: From the best to the worst.
Grade = Literal["exact", "convention", "allowed", "unexplained", "faulty"]
GRADES: tuple[Grade, ...] = get_args(Grade)
_GRADE_OF: dict[Kind, Grade] = {
    "lost": "exact",
    "convention": "convention",
    "documented": "allowed",
    "unspecified": "allowed",
    "unexplained": "unexplained",
    "fault": "faulty",
    "failure": "faulty",
}


def tally(results: Iterable[Result]) -> dict[Verdict, int]:
    counts = Counter(result.verdict for result in results)
    return {verdict: counts[verdict] for verdict in VERDICTS if counts[verdict]}


@dataclass(frozen=True)
class Score:
    """One line of the scoreboard."""

    name: str
    ops: int
    #: How many cases have each grade.
    cases: Counter[Grade]
    #: How many cases the whole run has.
    asked: int

    @property
    def compared(self) -> int:
        return self.cases.total()


def scoreboard(results: Results, name_of: Callable[[Result], str]) -> list[Score]:
    """A case counts once for each name, with its worst grade. The order is by count, not by share."""
    worst: dict[str, dict[tuple[str, str], int]] = defaultdict(dict)
    asked = set()
    for result in results.cases():
        asked.add(case := (result.op, result.case))
        if result.is_compared:
            grades = worst[name_of(result)]
            own = (GRADES.index(_GRADE_OF[heading.kind]) for heading in headings(result, results))
            grades[case] = max([grades.get(case, 0), *own])
    scores = (
        Score(name, len({op for op, _ in grades}), Counter(GRADES[grade] for grade in grades.values()), len(asked))
        for name, grades in worst.items()
    )
    return sorted(scores, key=lambda score: (-score.cases["exact"], -score.cases["convention"], score.name))


def matrix(results: Results) -> dict[str, dict[str, list[Result]]]:
    """The results by op, then by target."""
    cells: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results.results:
        cells[result.op][result.environment_key].append(result)
    return {op: dict(row) for op, row in sorted(cells.items())}


class Trait(NamedTuple):
    """One cause in a dialect."""

    results: int
    #: For one result at least, nothing else fits as well and nothing speaks against it.
    sure: bool


def dialects(results: Results) -> dict[str, dict[str, dict[str, Trait]]]:
    """By op, then by each target that ran it, all its causes: faults, failures and `unexplained` too."""
    return {
        op: {target: _dialect(cell) for target, cell in sorted(row.items()) if any(r.is_compared for r in cell)}
        for op, row in matrix(results).items()
    }


def _dialect(results: list[Result]) -> dict[str, Trait]:
    counts = Counter(cause for result in results for cause in result.causes)
    sure = {cause for r in results if not r.alternatives and not r.contradicted for cause in r.causes}
    return {cause: Trait(counts[cause], cause in sure) for cause in causes_in([counts])}


def causes_in(dialects: Iterable[Iterable[str]]) -> list[str]:
    """Sorted, with those that name no arithmetic last."""
    causes = {cause for dialect in dialects for cause in dialect}
    return sorted(causes, key=lambda cause: (cause in (UNEXPLAINED, *BROKE), cause))
