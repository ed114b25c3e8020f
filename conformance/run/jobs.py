"""A job runs cases on one framework at a time, and judges them. In a large run each has a process of its own, since
judging holds the interpreter's lock."""

import copyreg
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Protocol

from qconform.adapters.worker.loaded import Stamps
from qconform.base.errors import UserError
from qconform.extensions.loading import Loaded
from qconform.reference.core.registry import OPS, Op
from qconform.results.known import Known
from qconform.results.records import Result, TargetInfo
from qconform.run.executor import Settings
from qconform.run.session import Session
from qconform.spec.case import Case
from qconform.spec.loader import built_in_cases
from qconform.targets.manifest import Framework, Target

#: A process takes about a second to start, which so many results make up for.
_WORTH_A_PROCESS = 400


class Job(Protocol):
    """For one thread, but for `loaded` and `interrupt`."""

    @property
    def loaded(self) -> Mapping[str, Stamps]:
        """By framework, the files that its workers have loaded."""

    def info(self, framework: Framework) -> TargetInfo: ...

    def sample(self, case: Case, targets: Sequence[Target], held: Mapping[str, str]) -> Iterable[Result | None]:
        """A result for each target, or None where the case has the fingerprint that is `held` under its name."""

    def release(self) -> None:
        """End the workers, to go on with another framework."""

    def interrupt(self) -> None: ...

    def close(self) -> None: ...


class InThread:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._op: Op | None = None

    @property
    def loaded(self) -> Mapping[str, Stamps]:
        return self.session.executor.loaded

    def info(self, framework: Framework) -> TargetInfo:
        return self.session.info(framework)

    def sample(self, case: Case, targets: Sequence[Target], held: Mapping[str, str]) -> Iterator[Result | None]:
        if case.op is not self._op:
            self._op = case.op
            self.session.forget()
        prepared = self.session.prepare(case)
        for target in targets:
            is_held = target.name in held and held[target.name] == prepared.fingerprint
            yield None if is_held else self.session.run(prepared, target)

    def release(self) -> None:
        self.session.close()

    def interrupt(self) -> None:
        self.session.executor.interrupt()

    close = release


@dataclass(frozen=True)
class _Work:
    """It travels in one piece, so that a case which is also a probe stays one object."""

    #: First, so that a user's ops are there by the time that a case names one.
    extensions: Loaded
    settings: Settings
    known: Known
    cases: Sequence[Case]
    targets: Sequence[Target]
    probes: Sequence[Case]


def _op_named(name: str) -> Op:
    return OPS[name]


copyreg.pickle(Op, lambda op: (_op_named, (op.name,)))


class InProcess:
    """An `InThread` in a child process, which starts with the first request. Requests name things by their places."""

    def __init__(self, work: _Work) -> None:
        self._work, self._places = work, {case: place for place, case in enumerate(work.cases)}
        self._child: tuple[BaseProcess, Connection] | None = None
        self.loaded: Mapping[str, Stamps] = {}
        self._infos: dict[Framework, TargetInfo] = {}

    def info(self, framework: Framework) -> TargetInfo:
        if framework not in self._infos:  # `--resume` asks for every case and target
            self._infos[framework] = self._ask("info", [item.framework for item in self._work.targets].index(framework))
        return self._infos[framework]

    def sample(self, case: Case, targets: Sequence[Target], held: Mapping[str, str]) -> list[Result | None]:
        return list(self._ask("sample", self._places[case], list(map(self._work.targets.index, targets)), held))

    def release(self) -> None:
        self._ask("release")

    def _ask(self, *request: Any) -> Any:
        if self._child is None:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            with theirs:
                process = context.Process(target=_serve, args=(theirs, self._work), daemon=True)
                process.start()
            self._child = process, ours
        try:
            self._child[1].send(request)
            answer, loaded = self._child[1].recv()
        except (EOFError, OSError):
            raise UserError("a job was killed, perhaps for want of memory; use --resume with a smaller -n") from None
        self.loaded = loaded or self.loaded
        if isinstance(answer, Exception):
            raise answer
        return answer

    def interrupt(self) -> None:
        """Its workers end with it."""
        if self._child:
            self._child[0].kill()

    def close(self) -> None:
        if self._child:
            self._child[1].close()
            self._child[0].join()


def _serve(connection: Connection, work: _Work) -> None:
    signal.signal(signal.SIGINT, lambda *_: None)  # the controller decides what Ctrl-C ends
    threading.Thread(target=_end_with_the_controller, daemon=True).start()
    job = InThread(Session(work.settings, work.known, probes=work.probes))
    requests: dict[str, Any] = {
        "info": lambda target: job.info(work.targets[target].framework),
        "sample": lambda case, at, held: list(job.sample(work.cases[case], [work.targets[i] for i in at], held)),
        "release": job.release,
    }
    while True:
        try:
            name, *arguments = connection.recv()
        except EOFError:
            return
        told = job.loaded
        try:
            answer = requests[name](*arguments)
        except Exception as error:
            answer = error if type(error) is UserError else RuntimeError(traceback.format_exc())
        connection.send((answer, None if job.loaded is told else job.loaded))


def _end_with_the_controller() -> None:
    if controller := multiprocessing.parent_process():
        controller.join()
        os._exit(1)


def jobs_for(
    count: int, settings: Settings, known: Known, cases: Sequence[Case], targets: Sequence[Target]
) -> list[Job]:
    if count == 1 or len(cases) * len(targets) < _WORTH_A_PROCESS:
        return [InThread(Session(settings, known)) for _ in range(count)]
    work = _Work(Loaded(), settings, known, cases, targets, [case for case in built_in_cases() if case.probe])
    return [InProcess(work) for _ in range(count)]
