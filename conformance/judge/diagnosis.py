"""The cause of a difference: listed conventions if they hold, else inferred arithmetic, else the nearest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from qconform.judge.explain import Dialect, Explanation
from qconform.judge.gross import is_gross
from qconform.judge.inference.inference import Ask, Inference
from qconform.judge.inference.learning import by_listed_names
from qconform.judge.inference.mending import changed
from qconform.judge.inference.pattern import pattern
from qconform.judge.search import Choice, Observation, missed, names, smallest_part, within
from qconform.reference.core.arrays import Array
from qconform.results.records import Nearest
from qconform.spec.case import Prepared

UNCONFIRMED = "fresh inputs did not bear it out"


@dataclass(frozen=True, eq=False)
class Evidence:
    """What one API of a target gave for the probes of one op."""

    answers: Sequence[tuple[Prepared, dict[str, Array]]]
    #: The conventions that the framework is known to have. They are tried first, and need no fresh inputs.
    hints: Choice
    #: How many probes the target declined.
    declined: int = 0
    ask: Ask | None = None


@dataclass(frozen=True)
class Diagnosis:
    explanation: Explanation | None
    nearest: Nearest | None = None
    untold: str = ""


class Examiner:
    """Diagnoses the cases of one API."""

    def __init__(self, dialect: Dialect, evidence: Evidence) -> None:
        self.dialect, self._evidence = dialect, evidence
        self._inference = Inference(dialect.probes, evidence.ask)

    def diagnose(self, case: Observation) -> Diagnosis:
        if case.prepared.case.op.staged:
            return Diagnosis(self.dialect.explain(case))
        try:
            if self.dialect.residue and not self._evidence.hints and (choice := self._inference.general(case)):
                return self._inferred(case, choice)
            listed = self.dialect.explain(case)
            return Diagnosis(listed) if listed and self._is_established(listed) else self._examine(case, listed)
        finally:
            self._inference.forget(case)

    def _is_established(self, listed: Explanation) -> bool:
        return any(choice <= self._evidence.hints for choice in (listed.conventions, *listed.alternatives))

    def _examine(self, case: Observation, listed: Explanation | None) -> Diagnosis:
        inference = self._inference
        # With few probes, much fits that is not so.
        is_doubted = bool(listed and self._evidence.declined and not inference.predicts(case, listed.whole))
        if listed and not is_doubted and within(inference.probes, listed.whole, 0):
            return self._told(case, listed)
        choice, holds = inference.fit(case, self.dialect.best)
        if listed and not is_doubted and not (holds and inference.prefers(choice, listed.whole)):
            return self._told(case, listed)
        if holds:
            return self._inferred(case, choice)
        if listed and self._evidence.declined <= len(self._evidence.answers):
            return self._told(case, listed)
        choice = smallest_part([case], listed.conventions if listed else choice, {})
        misses = missed([case], choice)
        return Diagnosis(None, Nearest(names(choice), misses, pattern(case, choice) if misses else UNCONFIRMED))

    def _inferred(self, case: Observation, choice: Choice) -> Diagnosis:
        choice = min(by_listed_names(choice), choice, key=lambda option: missed([case], option))
        part = smallest_part([case], choice, {})
        return self._told(case, Explanation(part, [], False, is_gross(case, part), choice))

    def _told(self, case: Observation, explanation: Explanation) -> Diagnosis:
        """Where probes were declined, say what else fits all that the target did answer."""
        declined, whole, part = self._evidence.declined, explanation.whole, explanation.conventions
        if not declined:
            return Diagnosis(explanation)
        others = [other for other in explanation.alternatives if self._is_as_good(case, whole - part | other, whole)]
        for member in sorted(part, key=lambda member: member.name):
            forms = (form for form in (*member.step.conventions, *member.step.rare) if form is not member)
            others += [changed(part, form) for form in forms if self._is_as_good(case, changed(whole, form), whole)]
        kept = replace(explanation, alternatives=[other for other in explanation.alternatives if other in others])
        listing = ", or ".join(dict.fromkeys(" + ".join(names(other)) for other in others))
        total = declined + len(self._evidence.answers)
        untold = f"the target declined {declined} of {total} probes, and the rest do not tell this from {listing}"
        return Diagnosis(kept, untold=untold if listing else "")

    def _is_as_good(self, case: Observation, other: Choice, choice: Choice) -> bool:
        inference = self._inference
        if missed([case], other) or not within(inference.probes, other, missed(inference.probes, choice)):
            return False
        return inference.predicts(case, other) or not inference.predicts(case, choice)
