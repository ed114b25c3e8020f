"""One case on one target: from a source of outputs, through the judge, to the known deviations."""

from collections.abc import Sequence
from functools import partial

from qconform.judge.diagnosis import Evidence
from qconform.judge.explain import Dialect
from qconform.judge.judge import Judge
from qconform.reference.core.arrays import Array
from qconform.results.known import Known
from qconform.results.records import Result, TargetInfo
from qconform.results.reply import Reply
from qconform.run.executor import Executor, Settings, Source
from qconform.spec.case import Case, Prepared
from qconform.spec.loader import built_in_cases
from qconform.targets.manifest import Framework, Target


class Session:
    """Gathers the evidence that the judge asks for, and keeps it. For one thread."""

    def __init__(
        self,
        settings: Settings,
        known: Known,
        source: Source | None = None,
        probes: Sequence[Case] | None = None,
        *,
        live: bool = True,
    ) -> None:
        """By default the outputs come from workers, and the probes are the built-in ones.

        A source that is not `live` has only the outputs that it was given, so the judge can ask it nothing new.
        """
        self._live = live
        self.settings, self._known, self._probe_cases = settings, known, probes
        self.executor = Executor(settings)
        self._source = source or self.executor
        self.forget()

    def forget(self) -> None:
        """Drop the tensors of the probes, and what was learned from them."""
        self._judge = Judge(self.settings.device, self.settings.seed)
        self._probes: dict[Case, Prepared] = {}
        self._answers: dict[tuple[Prepared, Target], Reply] = {}
        self._evidence: dict[tuple[Target, str, str], Evidence] = {}

    def close(self) -> None:
        """End the workers and drop all tensors. The session can still be used."""
        self.executor.close()
        self.forget()

    def info(self, framework: Framework) -> TargetInfo:
        return self._source.info(framework)

    def prepare(self, case: Case) -> Prepared:
        """The case with this run's seed. A built-in probe then runs once, to be judged and to serve as evidence."""
        is_evidence = case.probe and case.built_in and self.settings.seed == 0
        return self._probe(case) if is_evidence else case.with_inputs(self.settings.seed)

    def run(self, prepared: Prepared, target: Target) -> Result:
        return self.assess(prepared, target, self.execute(prepared, target))

    def execute(self, prepared: Prepared, target: Target) -> Reply:
        if not prepared.is_evidence:
            return self._source.execute(prepared, target)
        if (prepared, target) not in self._answers:
            self._answers[prepared, target] = self._source.execute(prepared, target)
        return self._answers[prepared, target]

    def assess(
        self, prepared: Prepared, target: Target, reply: Reply, *, explain: bool = True, whole: bool = True
    ) -> Result:
        evidence = (lambda: self._gather(target, prepared.case.op.name, reply.api)) if explain else None
        return self.mark(self._judge.assess(prepared, target.name, reply, evidence, whole=whole), target)

    def mark(self, result: Result, target: Target) -> Result:
        """Hold a result against the known deviations and the baseline."""
        return self._known.mark(result, self.info(target.framework))

    def dialect(self, target: Target, op: str, api: str) -> Dialect:
        """How this API computes the op."""
        return self._judge.examiner(self._gather(target, op, api)).dialect

    def _gather(self, target: Target, op: str, api: str) -> Evidence:
        if (target, op, api) not in self._evidence:
            cases = built_in_cases(op) if self._probe_cases is None else self._probe_cases
            probes = (self._probe(case) for case in cases if case.probe and case.op.name == op)
            replies = [(probe, self.execute(probe, target)) for probe in probes]
            answers = [(probe, reply.outputs) for probe, reply in replies if reply.status == "ok" and reply.api == api]
            self._evidence[target, op, api] = Evidence(
                answers,
                self._known.hints(target.framework.name, op),
                declined=sum(reply.status == "unsupported" for _, reply in replies),
                ask=partial(self._answer, target, api) if self._live else None,
            )
        return self._evidence[target, op, api]

    def _answer(self, target: Target, api: str, prepared: Prepared) -> dict[str, Array] | None:
        reply = self.execute(prepared, target)
        return reply.outputs if reply.status == "ok" and reply.api == api else None

    def _probe(self, case: Case) -> Prepared:
        if case not in self._probes:
            self._probes[case] = case.with_inputs()
            self._probes[case].is_evidence = True
        return self._probes[case]
