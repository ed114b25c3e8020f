"""Spreading cases over parallel jobs."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing

from qconform.judge.judge import Judge
from qconform.results.known import Known
from qconform.results.records import Result, TargetInfo
from qconform.results.reply import Reply
from qconform.run.executor import Settings
from qconform.run.jobs import Job
from qconform.run.resume import EarlierRun
from qconform.run.schedule import Schedule
from qconform.spec.case import Case
from qconform.targets.manifest import Target

#: Yields the results of one case on some targets of one framework.
Task = Callable[[Job, Case, Sequence[Target]], Iterator[Result]]


def sampling(settings: Settings, known: Known, earlier: EarlierRun | None) -> Task:
    """Run a case's own inputs, unless a manifest or `earlier` already has the answer."""
    judge = Judge(settings.device, settings.seed)

    def task(job: Job, case: Case, targets: Sequence[Target]) -> Iterator[Result]:
        kept = {t.name: result for t in targets if earlier and (result := earlier.reusable(job, case, t))}
        asked = []
        for target in targets:
            if lack := target.lacks(case.op, case.params):
                yield known.mark(judge.bare(case, target.name, Reply.lacking(*lack)), job.info(target.framework))
            else:
                asked.append(target)
        fresh = job.sample(case, asked, {name: result.fingerprint for name, result in kept.items()}) if asked else ()
        yield from (result or kept[target.name] for target, result in zip(asked, fresh, strict=True))

    return task


def run_cases(
    cases: Sequence[Case],
    targets: Sequence[Target],
    jobs: Sequence[Job],
    task: Task,
    record: Callable[[Result, TargetInfo], None],
) -> None:
    """Run every case on every target, with one thread a job. `record` is called from those threads."""
    schedule = Schedule(cases, targets)
    stopping = threading.Event()

    def work(job: Job) -> None:
        with closing(job):
            while share := schedule.next_share():
                framework, started = share.framework, time.monotonic()
                variants = [target for target in targets if target.framework is framework]
                info = job.info(framework)
                schedule.imported(framework, time.monotonic() - started)
                while case := schedule.next_case(share):
                    for result in task(job, case, variants):
                        if stopping.is_set():  # the worker was killed, so this is not its result
                            return
                        record(result, info)
                job.release()

    with ThreadPoolExecutor(len(jobs)) as pool:
        futures = [pool.submit(work, job) for job in jobs]
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            stopping.set()
            schedule.cancel()
            while wait(futures, timeout=0.05).not_done:
                for job in jobs:
                    job.interrupt()
