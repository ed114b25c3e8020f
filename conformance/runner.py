"""Spreading cases over parallel sessions."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from qconform.known import Known
from qconform.results import Result, TargetInfo
from qconform.session import Session, Settings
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


def run_cases(
    cases: Sequence[Case],
    targets: Sequence[Target],
    settings: Settings,
    known: Known,
    jobs: int,
    record: Callable[[Result, TargetInfo], None],
) -> None:
    """Run every case on every target. `record` is called from the jobs' threads, one at a time."""
    queue = _Queue(cases, list(dict.fromkeys(target.framework for target in targets)))
    sessions = [Session(settings, known) for _ in range(jobs)]
    stopping, recording = threading.Event(), threading.Lock()

    def work(session: Session) -> None:
        framework = None
        try:
            while taken := queue.take(framework):
                if taken[0] is not framework:
                    session.close()
                framework, batch = taken
                for case in batch:
                    prepared = case.prepare(settings.seed)
                    for target in (target for target in targets if target.framework is framework):
                        result = session.run(prepared, target)
                        if stopping.is_set():  # the worker was killed, so this is not its result
                            return
                        with recording:
                            record(result, session.info(framework))
        finally:
            session.close()

    with ThreadPoolExecutor(jobs) as pool:
        futures = [pool.submit(work, session) for session in sessions]
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            stopping.set()
            while wait(futures, timeout=0.05).not_done:
                for session in sessions:
                    session.interrupt()
