"""`--resume`: which results of an earlier run still hold.

One holds if its case is the same and no file that the framework's workers had loaded has changed. That list is full of
the user's paths, so it lies in the cache and not beside the results. Without it, everything runs again.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from qconform.adapters.worker.loaded import Stamps, module_files, stamp
from qconform.base.errors import UserError
from qconform.base.files import make_folder, write_whole
from qconform.results.baseline import Slot
from qconform.results.known import Known, unmarked
from qconform.results.plan import GONE, slot_of, slots
from qconform.results.publishing import published_info
from qconform.results.records import DIFFERED, PASSED, Plan, Result, Results, SweepResult, TargetInfo
from qconform.run.jobs import Job
from qconform.spec.case import Case
from qconform.targets.environments.recipe import cache_home
from qconform.targets.manifest import Target

#: These decide which files a later import finds.
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH")


class _Note(Struct):
    search_paths: list[str]
    loaded: dict[str, Stamps]


def _note_of(folder: Path) -> Path:
    return cache_home() / "resume" / f"{hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]}.json"


def _search_paths() -> list[str]:
    return [os.environ.get(name, "") for name in _SEARCH_PATHS]


def remember_loaded(folder: Path, loaded: Mapping[str, Stamps]) -> None:
    """Call it after the results are written. qconform's own files count for every framework."""
    own = {path: made for path in module_files("qconform") if (made := stamp(path))}
    note = _Note(_search_paths(), {name: own | files for name, files in loaded.items()})
    with contextlib.suppress(UserError, OSError):
        _note_of(folder).unlink(missing_ok=True)
        if loaded:
            make_folder(_note_of(folder).parent)
            write_whole(_note_of(folder), json.dumps(msgspec.to_builtins(note)).encode())


def _unchanged_files(folder: Path) -> dict[str, Stamps]:
    try:
        note = msgspec.convert(json.loads(_note_of(folder).read_bytes()), _Note)
    except (OSError, ValueError):
        return {}
    found = note.loaded if note.search_paths == _search_paths() else {}
    return {name: files for name, files in found.items() if all(stamp(p) == made for p, made in files.items())}


class EarlierRun:
    """Any thread may call its methods."""

    def __init__(self, results: Results, folder: Path, cases: Collection[str], known: Known, seed: int) -> None:
        """`cases` names those of this run's spec files, chosen or not: what has left such a file is dropped."""
        stems = {name.partition("/")[0] for name in cases}
        self._dropped = {
            r.case
            for r in results.results
            if r.case not in cases
            and r.case.partition("/")[0] in stems
            and not (isinstance(r, SweepResult) or r.command)
        }
        self.results, self._known, self._seed = results, known, seed
        self._kept = {slot_of(r): r for r in results.results if r.case not in self._dropped and r.message != GONE}
        #: By framework, while it is taken to be the same.
        self.loaded = _unchanged_files(folder)
        self._checked: set[str] = set()

    def reusable(self, job: Job, case: Case, target: Target) -> Result | None:
        """The result that holds if the case still has its fingerprint. Errors, crashes and timeouts are tried again."""
        info = job.info(target.framework)
        self._check(job, target.framework.name)
        result = self._kept.get(Slot(target.name, info.device, case.name))
        if result is None or result.verdict not in (*PASSED, *DIFFERED, "unsupported"):
            return None
        if self.results.info(result) != published_info(info) or target.framework.name not in self.loaded:
            return None
        return self._known.mark(unmarked(replace(result, seed=self._seed)), info)

    def _check(self, job: Job, framework: str) -> None:
        """A worker that starts with files which the earlier ones never loaded is another build."""
        if framework not in self._checked:
            if not job.loaded.get(framework, {}).keys() <= self.loaded.get(framework, {}).keys():
                self.loaded = {name: files for name, files in self.loaded.items() if name != framework}
            self._checked.add(framework)

    def leftovers(self, done: Collection[Slot], now: Mapping[str, TargetInfo]) -> list[tuple[Result, TargetInfo]]:
        """What this run has not replaced stays in the file. `now` has the setups that it met, by target."""
        found, infos = [], {}
        for slot, result in self._kept.items():
            if slot not in done:
                key = result.environment_key, result.verdict == "not_run" or bool(result.command)
                if key not in infos:
                    info = self.results.info(result)
                    other = result.target in now and published_info(now[result.target]).code != info.code
                    outdated = not (key[1] or info.missing) and (other or info.framework not in self.loaded)
                    infos[key] = replace(info, outdated=True) if outdated else info
                found.append((self._known.mark(unmarked(result), infos[key]), infos[key]))
        return found

    def plans(self, current: Plan) -> list[Plan]:
        """What the earlier run was asked for and this one is not."""
        asked = set(slots(current))
        plans = (replace(p, cases=[case for case in p.cases if case not in self._dropped]) for p in self.results.plans)
        unnamed = (replace(plan, named_targets=[], named_ops=[], named_cases=[]) for plan in plans)
        return [plan for plan in unnamed if not asked.issuperset(slots(plan))]
