"""Spreading cases over parallel sessions."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from qconform.results import Result, Results, TargetInfo
from qconform.session import Session
from qconform.spec.case import Case
from qconform.targets import Framework, Target


class _Queue:
    """Hands out the cases of one op on one framework at a time, so that a dialect is learned only once.

    Importing a framework takes seconds. A job therefore stays with its framework, then takes one that no job
    has, and only then joins another job.
    """

    def __init__(self, cases: Sequence[Case], frameworks: Sequence[Framework]) -> None:
        by_op: dict[str, list[Case]] = {}
        for case in cases:
            by_op.setdefault(case.op.name, []).append(case)
        self._left = {framework: deque(by_op.values()) for framework in frameworks}
        self._jobs = Counter[Framework]()
        self._lock = threading.Lock()

    def take(self, framework: Framework | None) -> tuple[Framework, list[Case]] | None:
        with self._lock:
            if framework is None or not self._left[framework]:
                waiting = [other for other, batches in self._left.items() if batches]
                if not waiting:
                    return None
                framework = min(waiting, key=lambda other: (self._jobs[other], -len(other.targets)))
                self._jobs[framework] += 1
            return framework, self._left[framework].popleft()


#: Yields the results of one case on some targets of one framework.
Task = Callable[[Session, Case, Sequence[Target]], Iterator[Result]]


def sampling(earlier: Results | None = None) -> Task:
    """Run a case's own inputs, unless `earlier` already has the answer."""
    finished = {(r.case, r.target): (r, earlier.info(r)) for r in earlier.results} if earlier else {}

    def task(session: Session, case: Case, targets: Sequence[Target]) -> Iterator[Result]:
        prepared = case.with_inputs(session.settings.seed)
        for target in targets:
            before = finished.get((case.name, target.name))
            yield (session.reuse(*before, prepared, target) if before else None) or session.run(prepared, target)

    return task


def run_cases(
    cases: Sequence[Case],
    targets: Sequence[Target],
    sessions: Sequence[Session],
    task: Task,
    record: Callable[[Result, TargetInfo], None],
) -> None:
    """Run every case on every target, with one thread a session. `record` is called from those threads."""
    queue = _Queue(cases, list(dict.fromkeys(target.framework for target in targets)))
    stopping = threading.Event()

    def work(session: Session) -> None:
        framework = None
        try:
            while taken := queue.take(framework):
                if taken[0] is not framework:
                    session.close()
                framework, batch = taken
                variants = [target for target in targets if target.framework is framework]
                for result in (result for case in batch for result in task(session, case, variants)):
                    if stopping.is_set():  # the worker was killed, so this is not its result
                        return
                    record(result, session.info(framework))
        finally:
            session.close()

    with ThreadPoolExecutor(len(sessions)) as pool:
        futures = [pool.submit(work, session) for session in sessions]
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            stopping.set()
            while wait(futures, timeout=0.05).not_done:
                for session in sessions:
                    session.interrupt()
