"""Running one case on one target. The command line and pytest are both fronts over `Session.run`."""

import math
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from qconform import defaults, host
from qconform.adapters.loaded import Stamps
from qconform.devices import on_device
from qconform.environments.locate import Location
from qconform.judge.explain import Dialect
from qconform.judge.plots import plots
from qconform.judge.search import Choice, Observation
from qconform.judge.stages import with_departure, with_metrics
from qconform.judge.verdict import explained, measure
from qconform.known import Known
from qconform.process import Reply, Worker, as_text, worker_environment
from qconform.reference.floats import Array
from qconform.results import Result, TargetInfo
from qconform.spec.case import Case, Prepared
from qconform.spec.loader import built_in_cases
from qconform.targets import Framework, Target, frameworks


class Settings(Struct, frozen=True):
    """What every session of a run shares."""

    locations: dict[str, Location]
    device: str = "cpu"
    seed: int = 0
    timeout: float = defaults.TIMEOUT


class Session:
    """Keeps a worker for each framework, and what it has learned of each target. For one thread."""

    def __init__(self, settings: Settings, known: Known) -> None:
        self.settings = settings
        self._known = known
        #: By framework, the files that its workers have loaded. It is replaced, never changed: any thread may read it.
        self.loaded: dict[str, Stamps] = {}
        self._workers: dict[Framework, Worker] = {}
        self._quickest: dict[Target, tuple[float, Prepared]] = {}
        self._greetings: dict[Framework, Reply] = {}
        self._infos: dict[Framework, TargetInfo] = {}
        self._probes: dict[Case, Prepared] = {}
        self._answers: dict[tuple[Prepared, Target], Reply] = {}
        self._observations: dict[tuple[Prepared, str], Observation] = {}
        self._recent: dict[tuple[Prepared, str], Observation] = {}
        self._dialects: dict[tuple[Target, str, str], Dialect] = {}
        self._searches: dict[tuple[tuple[Observation, ...], Choice], Dialect] = {}

    def prepare(self, case: Case) -> Prepared:
        """The case with this run's seed. A built-in probe then runs once, to be judged and to serve as evidence."""
        is_evidence = case.probe and case.built_in and self.settings.seed == 0
        return self._probe(case) if is_evidence else case.with_inputs(self.settings.seed)

    def run(self, prepared: Prepared, target: Target) -> Result:
        return self.assess(prepared, target, self._answer(prepared, target))

    def mark(self, result: Result, target: Target) -> Result:
        """Hold a result against the known deviations and the baseline."""
        return self._known.mark(result, self.info(target.framework))

    def assess(
        self, prepared: Prepared, target: Target, reply: Reply, *, explain: bool = True, whole: bool = True
    ) -> Result:
        """Judge a reply, name the cause of any difference, and say whether it is known.

        A piece of a sweep is not `whole`, and needs no hashes or plots.
        """
        case = prepared.case
        result = Result(
            case=case.name,
            op=case.op.name,
            target=target.name,
            device=self.settings.device,
            verdict="exact" if reply.status == "ok" else reply.status,
            api=reply.api,
            native=reply.native,
            devices=reply.devices,
            seconds=round(reply.seconds, 6),
            environment=target.name,
            spec=None if case.built_in else str(case.path),
            seed=self.settings.seed,
            params=prepared.params,
            fingerprint=prepared.fingerprint if whole else "",
            unchecked=reply.omitted,
            message=reply.message,
            stderr=reply.stderr,
            cut_off=reply.cut_off,
        )
        if reply.status == "ok":
            observation = self._observe(prepared, reply.outputs)
            result = measure(result, observation)
            if explain and result.verdict == "deviates":
                dialect = self.dialect(target, case.op.name, reply.api)
                result = explained(result, dialect.explain(observation))
                if case.op.staged:
                    result = with_departure(result, observation, dialect.choices[0])
            if case.op.staged:
                result = with_metrics(result, observation)
            if whole:
                result = replace(result, digest=observation.digest, plots=plots(result, observation))
        return self.mark(result, target)

    def execute(self, prepared: Prepared, target: Target) -> Reply:
        """Get the target's outputs. A reply that is `ok` has each output that the adapter did not omit."""
        op = prepared.case.op
        greeting = self._greet(target.framework)
        if greeting.status == "not_run":
            return greeting
        if reason := target.lacks(op):
            return Reply("unsupported", reason)
        if prepared.missing:
            return Reply("not_run", prepared.missing)
        if greeting.status != "ok":
            return greeting
        if not self._is_alive(target.framework) and (again := self._restart(target.framework)).status != "ok":
            return again
        worker = self._workers[target.framework]
        reply = self._call(prepared, target)
        if reply.status == "ok":
            if reply.seconds < self._quickest.get(target, (math.inf,))[0]:
                self._quickest[target] = reply.seconds, prepared
        elif reply.status == "not_run" and target in self._quickest:
            # One case may need more than is here. If one that ran before no longer does, the target is lost.
            reply.cut_off = self._call(self._quickest[target][1], target).status == "not_run"
        if reply.status == "error" and (self.settings.device == "cuda" or op.staged):
            worker.close()  # a CUDA error sticks to the process, and so can a failed compilation of a model
        return on_device(_with_known_outputs(reply, prepared), target, self.settings.device)

    def _call(self, prepared: Prepared, target: Target) -> Reply:
        timeout = self.settings.timeout * (defaults.SLOW_FACTOR if prepared.case.slow else 1)
        reply = self._workers[target.framework].call(request_for(prepared, target), prepared.inputs, timeout)
        self._note_loaded(target.framework, reply)
        return reply

    def _note_loaded(self, framework: Framework, reply: Reply) -> None:
        if reply.loaded:
            self.loaded = self.loaded | {framework.name: reply.loaded | self.loaded.get(framework.name, {})}

    def dialect(self, target: Target, op: str, api: str) -> Dialect:
        """How this API computes the op, learned from the built-in probes on first use."""
        if (target, op, api) not in self._dialects:
            probes = [self._probe(case) for case in self._evidence() if case.probe and case.op.name == op]
            replies = {probe: self._answer(probe, target) for probe in probes}
            seen = tuple(
                self._observe(probe, reply.outputs)
                for probe, reply in replies.items()
                if reply.status == "ok" and reply.api == api
            )
            question = seen, self._known.suspects(target.framework.name, op)
            if question not in self._searches:  # variants that answer alike share the search
                self._searches[question] = Dialect(*question)
            self._dialects[target, op, api] = self._searches[question]
        return self._dialects[target, op, api]

    def _probe(self, case: Case) -> Prepared:
        if case not in self._probes:
            self._probes[case] = case.with_inputs()
        return self._probes[case]

    def _is_probe(self, prepared: Prepared) -> bool:
        return self._probes.get(prepared.case) is prepared

    def _answer(self, prepared: Prepared, target: Target) -> Reply:
        if not self._is_probe(prepared):
            return self.execute(prepared, target)
        if (prepared, target) not in self._answers:
            self._answers[prepared, target] = self.execute(prepared, target)
        return self._answers[prepared, target]

    def _observe(self, prepared: Prepared, outputs: dict[str, Array]) -> Observation:
        """Variants often give equal outputs for a case, and then share what was tried on them."""
        fresh = Observation(prepared, outputs)
        if self._is_probe(prepared):
            return self._observations.setdefault((prepared, fresh.digest), fresh)
        self._recent = {key: seen for key, seen in self._recent.items() if seen.prepared is prepared}
        return self._recent.setdefault((prepared, fresh.digest), fresh)

    def _evidence(self) -> Sequence[Case]:
        """The cases among which the probes are."""
        return built_in_cases()

    def info(self, framework: Framework) -> TargetInfo:
        if framework not in self._infos:
            info = _describe(framework, self._greet(framework), self.settings.device)
            self._infos[framework] = replace(info, options=list(self.settings.locations[framework.name].options))
        return self._infos[framework]

    def _is_alive(self, framework: Framework) -> bool:
        return framework in self._workers and self._workers[framework].alive

    def _greet(self, framework: Framework) -> Reply:
        """The outcome of the first start. A framework that cannot be imported is not tried again."""
        if framework not in self._greetings:
            self._greetings[framework] = self._start(framework)
        return self._greetings[framework]

    def _start(self, framework: Framework) -> Reply:
        location = self.settings.locations[framework.name]
        if location.python is None:
            return Reply("not_run", location.note)
        worker = self._workers[framework] = Worker(framework, Path(location.python), self.settings.device)
        greeting = worker.greet()
        self._note_loaded(framework, greeting)
        if greeting.status != "ok":
            worker.close()
            greeting.message = f"{framework.name} did not start in {location.python}: {greeting.message}"
        return greeting

    def _restart(self, framework: Framework) -> Reply:
        """A fresh worker must find what the first one found."""
        again = self._start(framework)
        if again.status == "ok" and _describe(framework, again, self.settings.device).code != self.info(framework).code:
            self._workers[framework].close()
            again = Reply("not_run", f"{framework.name} or its adapter was changed during the run")
        again.cut_off = again.status == "not_run"
        return again

    def interrupt(self) -> None:
        """Kill the workers, from any thread."""
        for worker in list(self._workers.values()):
            worker.kill()

    def forget(self) -> None:
        """Drop the tensors of the probes, and what was learned from them."""
        for kept in (self._probes, self._answers, self._observations, self._recent, self._dialects, self._searches):
            kept.clear()

    def close(self) -> None:
        """End the workers and drop all tensors. The session can still be used."""
        while self._workers:
            self._workers.popitem()[1].close()
        self.forget()


def request_for(prepared: Prepared, target: Target) -> dict[str, Any]:
    """What a worker is told of a case. An input that is absent travels among the params, as None."""
    op, inputs = prepared.case.op, prepared.inputs
    params = {name: value for name, value in prepared.arguments.items() if name not in inputs}
    return {"variant": target.variant, "topic": op.topic, "op": op.name, "params": params}


def _with_known_outputs(reply: Reply, prepared: Prepared) -> Reply:
    """Put the outputs in the reference's order. One that is silently missing must not pass."""
    if reply.status == "ok":
        reply.outputs = {name: reply.outputs[name] for name in prepared.truth if name in reply.outputs}
        required = (name for name, expected in prepared.truth.items() if not expected.optional)
        absent = [name for name in required if name not in reply.outputs and name not in reply.omitted]
        if absent or not reply.outputs:
            reply.status, reply.message = (
                "error",
                f"the adapter returned no {', '.join(absent or prepared.truth)}",
            )
    return reply


def _describe(framework: Framework, greeting: Reply, device: str) -> TargetInfo:
    model, instruction_sets = host.cpu()
    environment = worker_environment(framework)
    facts = dict(greeting.facts)
    info = TargetInfo(
        framework=framework.name,
        device=device,
        system=f"{platform.system()} {platform.machine()}",
        cpu=model,
        instruction_sets=instruction_sets,
        threads=facts.pop("threads", None),
        environment_variables=host.relevant_variables(environment),
        adapter="" if framework.name in frameworks() else str(framework.path),
        missing=greeting.message,
    )
    told = as_text(facts)
    fields = ("version", "python", "numpy", "gpu", "adapter_digest", "packages_digest")
    named = {key: told.pop(key) for key in fields if key in told}
    return replace(info, **named, details={key: str(value) for key, value in told.items()})
