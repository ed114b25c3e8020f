"""Spreading cases over parallel sessions."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing

from qconform.results import Result, TargetInfo
from qconform.resume import EarlierRun
from qconform.schedule import Schedule
from qconform.session import Session
from qconform.spec.case import Case
from qconform.targets import Target

#: Yields the results of one case on some targets of one framework.
Task = Callable[[Session, Case, Sequence[Target]], Iterator[Result]]


def sampling(earlier: EarlierRun | None = None) -> Task:
    """Run a case's own inputs, unless `earlier` already has the answer."""

    def task(session: Session, case: Case, targets: Sequence[Target]) -> Iterator[Result]:
        prepared = session.prepare(case)
        for target in targets:
            yield (earlier and earlier.reuse(session, prepared, target)) or session.run(prepared, target)

    return task


def run_cases(
    cases: Sequence[Case],
    targets: Sequence[Target],
    sessions: Sequence[Session],
    task: Task,
    record: Callable[[Result, TargetInfo], None],
) -> None:
    """Run every case on every target, with one thread a session. `record` is called from those threads."""
    schedule = Schedule(cases, targets)
    stopping = threading.Event()

    def work(session: Session) -> None:
        while share := schedule.next_share():
            framework, op, started = share.framework, None, time.monotonic()
            variants = [target for target in targets if target.framework is framework]
            with closing(session):
                info = session.info(framework)
                schedule.imported(framework, time.monotonic() - started)
                while case := schedule.next_case(share):
                    if case.op is not op:
                        op = case.op
                        session.forget()
                    for result in task(session, case, variants):
                        if stopping.is_set():  # the worker was killed, so this is not its result
                            return
                        record(result, info)

    with ThreadPoolExecutor(len(sessions)) as pool:
        futures = [pool.submit(work, session) for session in sessions]
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            stopping.set()
            schedule.cancel()
            while wait(futures, timeout=0.05).not_done:
                for session in sessions:
                    session.interrupt()
