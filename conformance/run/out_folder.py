"""The folder that `--out` names. It never shows an earlier run as this one's, and never loses a file of the user's."""

import contextlib
import importlib.metadata
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType

from filelock import FileLock, Timeout
from msgspec.structs import replace

from qconform.adapters.worker.loaded import Stamps
from qconform.base.errors import UserError
from qconform.base.files import make_folder
from qconform.report.exports import write_exports
from qconform.report.html import write_html
from qconform.results import gate
from qconform.results.publishing import published
from qconform.results.records import CUT_OFF, Results
from qconform.results.stored import read_results, write_results
from qconform.run.resume import remember_loaded

RESULTS, REPORT = "results.json", "report.html"
EXPORTS = ("summary.md", "junit.xml", "results.csv")
#: Where the last results wait until this command has some of its own.
PREVIOUS = "results.previous.json"

_RESULTS_MARK = rb'\A\W*"format": *\d+,\s*"complete": *\w+,\s*"qconform":'
#: How each file begins if qconform wrote it.
_MARKS = {
    RESULTS: _RESULTS_MARK,
    PREVIOUS: _RESULTS_MARK,
    REPORT: rb"<title>qconform report</title>",
    "summary.md": rb"\A# qconform results\s",
    "junit.xml": rb'\A<testsuites name="qconform"',
    "results.csv": rb"\A\W*case,op,target,device,verdict,known,",
}


def is_ours(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(re.search(_MARKS[path.name], file.read(1024)))
    except OSError:
        return False


def find_results(paths: Sequence[Path], out: Path) -> list[Path]:
    """These files, and those at any depth in these folders. `out` is about to receive their merge.

    An earlier merge is left out where it lies among its own sources, or its results would outlive their runs.
    """
    files = []
    for path in paths:
        found = sorted(path.rglob(RESULTS)) if path.is_dir() else []
        merges = [file for file in found if is_ours(file.with_name(EXPORTS[0]))]
        is_a_run = path / RESULTS in found and path / RESULTS not in merges
        stale = [file for file in merges if is_a_run or file.parent.resolve() == out.resolve()]
        files += [file for file in found if file not in stale] or [path / RESULTS if path / RESULTS in found else path]
    return list({file.resolve(): file for file in files}.values())


class OutFolder:
    """Enter it before anything can go wrong. A folder that is not there yet is made only by `open` or `save`."""

    def __init__(self, path: Path, *, exports: bool = False) -> None:
        self.path = path
        self._names = (RESULTS, REPORT, *EXPORTS * exports)
        self._lock = FileLock(path / ".qconform.lock", thread_local=False)
        self._has_results = self._saved = False

    def __enter__(self) -> "OutFolder":
        if self.path.exists():
            self.open()
        return self

    def open(self) -> None:
        """Keep other runs out, and put the last run's files aside: from here on the folder says "cut off"."""
        if self._lock.is_locked:
            return
        make_folder(self.path)
        try:
            self._lock.acquire(timeout=0)
            self._clear()
        except Timeout:
            raise UserError(f"{self.path}: another run is writing here; wait for it, or choose another --out") from None
        except OSError as error:
            self._lock.release()
            raise UserError(f"{self.path}: cannot write here: {error.strerror}; choose another --out") from None
        except UserError:
            self._lock.release()
            raise
        with contextlib.suppress(UserError):  # a full disk is reported once, by the final write
            write_results(_sealed(_without_results(CUT_OFF)), self.path / RESULTS)

    def _clear(self) -> None:
        self._remove(REPORT, *EXPORTS)
        self._refuse_foreign([RESULTS, PREVIOUS])
        if is_ours(self.path / RESULTS) and not _is_empty(self.path / RESULTS):
            (self.path / RESULTS).replace(self.path / PREVIOUS)
        self._refuse_foreign(self._names)
        for draft in self.path.glob(".*.part"):  # what `write_whole` left when it was killed
            if re.sub(r"^\.|\.\d+\.part$", "", draft.name) in _MARKS:
                draft.unlink(missing_ok=True)

    def _refuse_foreign(self, names: Sequence[str]) -> None:
        for path in (self.path / name for name in names):
            if path.exists() and not is_ours(path) and (not path.is_file() or path.stat().st_size):
                raise UserError(f"{path}: qconform did not write this file; move it, or choose another --out")

    def _remove(self, *names: str) -> None:
        for name in names:
            if is_ours(self.path / name):
                (self.path / name).unlink()

    def previous(self) -> Results | None:
        """The last results that the folder held."""
        return read_results(self.path / PREVIOUS) if is_ours(self.path / PREVIOUS) else None

    def checkpoint(self, results: Results, loaded: Mapping[str, Stamps] | None = None) -> None:
        """`loaded` has the files that the results depend on, for `--resume`."""
        self._write(_sealed(results), loaded)

    def _write(self, sealed: Results, loaded: Mapping[str, Stamps] | None) -> None:
        write_results(sealed, self.path / RESULTS)
        if sealed.results:
            self._has_results = True
            self._remove(PREVIOUS)
            remember_loaded(self.path, loaded or {})

    def save(self, results: Results, loaded: Mapping[str, Stamps] | None = None) -> None:
        """Write every file. If one cannot be written, none of them says that the run passed."""
        self.open()
        sealed = _sealed(results)
        try:
            write_html(sealed, self.path / REPORT)
            if EXPORTS[0] in self._names:
                write_exports(sealed, self.path)
        except Exception as error:
            self._remove(REPORT, *EXPORTS)
            problems = [*results.problems, f"a report was not written: {error}"]
            self.checkpoint(replace(results, problems=problems), loaded)
            raise
        self._write(sealed, loaded)
        self._saved = True

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._lock.is_locked and error and not self._saved:
            with contextlib.suppress(UserError, OSError):
                self._remove(REPORT, *EXPORTS)
                if not self._has_results:
                    self.save(_without_results(str(error) or CUT_OFF))
        self._lock.release()


def _is_empty(path: Path) -> bool:
    return path.stat().st_size < 1 << 20 and bool(re.search(rb'"results": \[\s*]\s*}\s*\Z', path.read_bytes()))


def _without_results(problem: str) -> Results:
    return Results(complete=False, qconform=importlib.metadata.version("qconform"), problems=[problem], results=[])


def _sealed(results: Results) -> Results:
    decision = gate.decide(results)
    return published(replace(results, status=decision.status, reasons=decision.reasons))
