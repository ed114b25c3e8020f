"""Getting a target's outputs from its worker process."""

import math
import platform
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from qconform.adapters.worker.loaded import Stamps
from qconform.base import defaults
from qconform.reference.core.arrays import Array
from qconform.results.records import TargetInfo
from qconform.results.reply import Reply
from qconform.spec.case import Prepared
from qconform.targets import host
from qconform.targets.devices import on_device
from qconform.targets.environments.locate import Location
from qconform.targets.manifest import Framework, Target, frameworks
from qconform.targets.process import Worker, as_text, worker_environment


class Settings(Struct, frozen=True):
    """What every session of a run shares."""

    locations: dict[str, Location]
    device: str = "cpu"
    seed: int = 0
    timeout: float = defaults.TIMEOUT


class Source(Protocol):
    """Where a session gets its outputs."""

    def execute(self, prepared: Prepared, target: Target) -> Reply: ...

    def info(self, framework: Framework) -> TargetInfo: ...


class Executor:
    """Keeps a worker for each framework. For one thread."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        #: By framework, the files that its workers have loaded. It is replaced, never changed: any thread may read it.
        self.loaded: dict[str, Stamps] = {}
        self._workers: dict[Framework, Worker] = {}
        self._quickest: dict[Target, tuple[float, Prepared]] = {}
        self._greetings: dict[Framework, Reply] = {}
        self._infos: dict[Framework, TargetInfo] = {}

    def execute(self, prepared: Prepared, target: Target) -> Reply:
        """Get the target's outputs. A reply that is `ok` has each output that the adapter did not omit."""
        op = prepared.case.op
        if lack := target.lacks(op, prepared.arguments):
            return Reply.lacking(*lack)
        if (greeting := self._greet(target.framework)).status == "not_run":
            return greeting
        if prepared.missing:
            return Reply("not_run", prepared.missing)
        if (ready := self._ready(target.framework)).status != "ok":
            return ready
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

    def ask(self, framework: Framework, request: dict[str, Any], arrays: dict[str, Array]) -> Reply:
        """Call a function of the adapter that is no op."""
        if (ready := self._ready(framework)).status != "ok":
            return Reply("not_run", ready.message)
        return self._workers[framework].call(request, arrays, self.settings.timeout)

    def info(self, framework: Framework) -> TargetInfo:
        if framework not in self._infos:
            info = _describe(framework, self._greet(framework), self.settings.device)
            self._infos[framework] = replace(info, options=list(self.settings.locations[framework.name].options))
        return self._infos[framework]

    def _ready(self, framework: Framework) -> Reply:
        """The greeting of a living worker, or why there is none."""
        greeting = self._greet(framework)
        is_alive = framework in self._workers and self._workers[framework].alive
        return self._restart(framework) if greeting.status == "ok" and not is_alive else greeting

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

    def close(self) -> None:
        """End the workers. Later calls start new ones."""
        while self._workers:
            self._workers.popitem()[1].close()


def request_for(prepared: Prepared, target: Target) -> dict[str, Any]:
    """What a worker is told of a case. An input that is absent travels among the params, as None."""
    op, inputs = prepared.case.op, prepared.inputs
    params = {name: value for name, value in prepared.arguments.items() if name not in inputs}
    return {"variant": target.variant, "topic": target.framework.module_of(op), "op": op.name, "params": params}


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
