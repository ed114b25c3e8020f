"""A case, a target's answer and its answers to the probes go in, and a result comes out. No process is involved."""

from collections.abc import Callable

from msgspec.structs import replace

from qconform.judge.beyond import beyond_rounding
from qconform.judge.diagnosis import Evidence, Examiner
from qconform.judge.explain import Dialect
from qconform.judge.glimpse import with_inputs
from qconform.judge.plots import plots
from qconform.judge.search import NONE, Choice, Observation
from qconform.judge.stages import with_departure, with_metrics
from qconform.judge.verdict import explained, measure
from qconform.reference.core.arrays import Array
from qconform.results.records import ModelResult, Result, as_kind
from qconform.results.reply import Reply
from qconform.spec.case import Case, Prepared


class Judge:
    """Its results depend on its arguments alone. It remembers work, which targets with equal outputs then share."""

    def __init__(self, device: str, seed: int) -> None:
        self._device, self._seed = device, seed
        self._observations: dict[tuple[Prepared, str], Observation] = {}
        self._examiners: dict[Evidence, Examiner] = {}
        self._searches: dict[tuple[tuple[Observation, ...], Choice], Dialect] = {}

    def assess(
        self,
        prepared: Prepared,
        target: str,
        reply: Reply,
        evidence: Callable[[], Evidence] | None,
        *,
        whole: bool = True,
    ) -> Result:
        """`evidence` is called only for a difference, which without it gets no cause.

        A piece of a sweep is not `whole`, and needs no hashes or plots.
        """
        result, staged = self._described(prepared, target, reply, whole), prepared.case.op.staged
        if reply.status != "ok":
            return with_inputs(result, prepared)
        self._observations = {
            key: seen for key, seen in self._observations.items() if key[0].is_evidence or key[0] is prepared
        }
        observation = self._observe(prepared, reply.outputs)
        result = measure(result, observation)
        if evidence and result.verdict == "deviates":
            examiner = self.examiner(evidence())
            diagnosis = examiner.diagnose(observation)
            causes = diagnosis.explanation.conventions if diagnosis.explanation else NONE
            result = replace(
                explained(result, diagnosis.explanation),
                beyond_rounding=beyond_rounding(observation, causes),
                nearest=diagnosis.nearest,
                untold=diagnosis.untold,
            )
            if staged:
                result = with_departure(result, observation, examiner.dialect.choices[0])
        if staged:
            result = with_metrics(result, observation)
        if not whole:
            return result
        return replace(with_inputs(result, prepared), digest=observation.digest, plots=plots(result, observation))

    def examiner(self, evidence: Evidence) -> Examiner:
        if evidence not in self._examiners:
            question = tuple(self._observe(*answer) for answer in evidence.answers), evidence.hints
            if question not in self._searches:
                self._searches[question] = Dialect(*question)
            self._examiners[evidence] = Examiner(self._searches[question], evidence)
        return self._examiners[evidence]

    def _observe(self, prepared: Prepared, outputs: dict[str, Array]) -> Observation:
        fresh = Observation(prepared, outputs)
        return self._observations.setdefault((prepared, fresh.digest), fresh)

    def bare(self, case: Case, target: str, reply: Reply) -> Result:
        """What can be said without the case's tensors. Of a case that the target lacks, that is all."""
        return Result(
            case=case.name,
            op=case.op.name,
            target=target,
            device=self._device,
            verdict="exact" if reply.status == "ok" else reply.status,
            environment=target,
            spec=None if case.built_in else str(case.path),
            seed=self._seed,
            message=reply.message,
            not_yet=reply.not_yet,
            lacked=reply.lacked,
        )

    def _described(self, prepared: Prepared, target: str, reply: Reply, whole: bool) -> Result:
        case = prepared.case
        result = self.bare(case, target, reply)
        if reply.lacked:
            return result
        return as_kind(
            ModelResult if case.op.staged else Result,
            result,
            api=reply.api,
            native=reply.native,
            devices=reply.devices,
            seconds=round(reply.seconds, 6),
            params=prepared.params,
            ordinary=case.ordinary,
            fingerprint=prepared.fingerprint if whole else "",
            unchecked=reply.omitted,
            stderr=reply.stderr,
            cut_off=reply.cut_off,
        )
