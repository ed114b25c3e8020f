"""Collecting results as they arrive, so that a run that is cut off keeps what it finished."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from qconform.adapters.worker.loaded import Stamps
from qconform.base.errors import UserError
from qconform.results import outcome
from qconform.results.known import Known
from qconform.results.merge import keyed_by_setup
from qconform.results.plan import absent, gone, slot_of
from qconform.results.publishing import published_info, published_plan
from qconform.results.records import CUT_OFF, Plan, Result, Results, TargetInfo
from qconform.run import resume
from qconform.run.jobs import Job
from qconform.run.out_folder import OutFolder
from qconform.run.stale import stale

#: A checkpoint rewrites the whole file, so the pause after it grows with what it cost.
_SHORTEST_PAUSE = 1.0
_PAUSE_PER_SECOND_OF_WORK = 100


class Recorder:
    """Rewrites `results.json`, marked incomplete, as the run goes."""

    def __init__(
        self,
        folder: OutFolder,
        known: Known,
        plans: Sequence[Plan] = (),
        jobs: Sequence[Job] = (),
        earlier: resume.EarlierRun | None = None,
    ) -> None:
        """pytest sets the `plans` later. What the `jobs` load is noted for `--resume`."""
        folder.open()
        self.plans = plans
        self.problems: list[str] = []
        self._folder, self._known, self._jobs, self._earlier = folder, known, jobs, earlier
        self._recorded: list[tuple[Result, TargetInfo]] = []
        self._ended = threading.Event()
        self._writer = threading.Thread(target=self._write_checkpoints, daemon=True)
        self._writer.start()

    def record(self, result: Result, info: TargetInfo) -> None:
        """Any thread may call this."""
        self._recorded.append((result, info))

    def record_gone(self, loaded: Collection[str]) -> None:
        """Add what the baseline has and this run no longer finds. `loaded` names the cases of its spec files."""
        infos = {result.target: info for result, info in self._recorded}
        done = {(result.target, result.case) for result, _ in self._recorded}
        found = (r for plan in self.plans for r in gone(self._known.baseline, published_plan(plan), loaded))
        for result in {slot_of(r): r for r in found if (r.target, r.case) not in done}.values():
            info = infos.get(result.target) or TargetInfo(device=result.device, missing=result.message)
            self.record(self._known.mark(result, info), info)

    def _assemble(self, recorded: Sequence[tuple[Result, TargetInfo]], *, ended: bool) -> Results:
        codes: dict[str, set[str]] = defaultdict(set)
        for result, info in recorded:
            codes[result.target] |= set() if info.missing else {info.code}
        problems = [f"{name} ran on several versions or adapters" for name, found in codes.items() if len(found) > 1]
        plans = [replace(p, targets={t: min(codes[t], default="") for t in sorted(p.targets)}) for p in self.plans]
        finished = ended and bool(plans) and not any(absent(plans, (result for result, _ in recorded)))
        if self._earlier:
            done, now = {slot_of(r) for r, _ in recorded}, {r.target: info for r, info in recorded}
            public = {name: published_info(info) for name, info in now.items()}
            left = self._earlier.leftovers(done, now)
            recorded = [*recorded, *((r, now[r.target] if info == public.get(r.target) else info) for r, info in left)]
            plans += self._earlier.plans(plans[0])
        results = outcome.assemble(*keyed_by_setup(recorded), complete=finished)
        results.complete &= not any(absent(plans, results.results))
        results.plans, results.shards = plans, [plan.shard for plan in plans if plan.shard]
        results.problems = [*self.problems, *problems, *[CUT_OFF] * (not finished and bool(plans or not self.problems))]
        if self._earlier:
            results.models, results.causes = self._earlier.results.models, self._earlier.results.causes | results.causes
        return results

    def _loaded(self) -> dict[str, Stamps]:
        loaded: dict[str, Stamps] = defaultdict(dict)
        for source in (*(job.loaded for job in self._jobs), self._earlier.loaded if self._earlier else {}):
            for name, files in source.items():
                loaded[name] |= files
        return loaded

    def _write_checkpoints(self) -> None:
        written, pause = 0, _SHORTEST_PAUSE
        while not self._ended.wait(pause):
            if len(self._recorded) > written:
                started, recorded, loaded = time.thread_time(), list(self._recorded), self._loaded()
                with contextlib.suppress(UserError):  # a full disk is reported once, by the final write
                    self._folder.checkpoint(self._assemble(recorded, ended=False), loaded)
                    written = len(recorded)
                pause = max(_SHORTEST_PAUSE, (time.thread_time() - started) * _PAUSE_PER_SECOND_OF_WORK)

    def close(self) -> None:
        self._ended.set()
        self._writer.join()

    def finish(self) -> tuple[Results, dict[str, Stamps]]:
        """Stop the checkpoints, and return the run and the files that it loaded."""
        self.close()
        results = self._assemble(self._recorded, ended=True)
        results.stale = stale(results, self._known)
        return results, self._loaded()
