"""Writing the reproducer."""

import re
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from qconform.adapters.worker.folders import ADAPTERS
from qconform.adapters.worker.transcript.literals import literal
from qconform.adapters.worker.transcript.values import UNKNOWN
from qconform.base.errors import UserError
from qconform.report import wording
from qconform.repro.condense import condense, variable_for
from qconform.repro.excerpt import Excerpt
from qconform.repro.layout import WIDTH, wrapped
from qconform.repro.transcript import Transcript
from qconform.results.records import Results
from qconform.run.executor import Settings, request_for
from qconform.spec.case import Prepared
from qconform.targets.manifest import Target
from qconform.targets.process import Worker, worker_environment

#: Printed before a call that crashes or hangs, which tells that from a failure to import.
STARTED = "calling the framework"
#: A transcript has one process and one thread.
_CONCURRENT = re.compile(rf"{UNKNOWN}|^(import|from) (multiprocessing|threading|subprocess|socket|concurrent)", re.M)
#: Loops are unrolled in a transcript, so past this many lines the adapter's own code may be shorter.
_SHORT = 80
#: No kernel shares fewer elements than this among threads.
_SINGLE_THREADED = 64


class Writer:
    """Drafts scripts for the one result in `results`."""

    def __init__(self, prepared: Prepared, target: Target, settings: Settings, results: Results) -> None:
        self._prepared, self._target, self._settings, self._results = prepared, target, settings, results
        [self._result] = results.results
        worst = self._result.worst
        shape = self._result.verdict == "deviates" and worst is None
        self._output = worst.output if worst else self._result.message.split()[0] if shape else None

    def drafts(self) -> Iterator[str]:
        """The best first: the framework's calls alone, and else the lines of the adapter that ran."""
        executed, log = self._trace(transcribe=True)
        if any(Path(path) == ADAPTERS / "drivers/subworker.py" for path in executed):
            raise UserError(
                f"{self._result.case} runs on several processes, which one script cannot hold; "
                "attach the report.html of `qconform run --case` instead"
            )
        scripts = list(filter(None, (self._from_calls(executed, log, lean) for lean in (True, False))))
        yield from (script for script in scripts if script.count("\n") <= _SHORT)
        longer = [script for script in scripts if script.count("\n") > _SHORT]
        yield from sorted([*longer, self._from_adapter(self._trace(transcribe=False)[0])], key=len)

    def _trace(self, transcribe: bool) -> tuple[dict[str, list[int]], str]:
        """Run the case in a fresh worker, in which nothing is cached yet. Gives the lines that ran, and the calls."""
        prepared, framework = self._prepared, self._target.framework
        python = Path(self._settings.locations[framework.name].python or "")
        with tempfile.TemporaryDirectory() as folder:
            lines, calls = Path(folder, "lines"), Path(folder, "calls")
            for path in (lines, calls):
                path.touch()
            worker = Worker(framework, python, self._settings.device, lines, calls if transcribe else None)
            try:
                worker.greet()
                worker.call(request_for(prepared, self._target), prepared.inputs, self._settings.timeout)
            finally:
                worker.close()
            executed: dict[str, list[int]] = {}
            for entry in lines.read_text(encoding="utf-8").splitlines():
                line, _, path_name = entry.partition(" ")
                executed.setdefault(path_name, []).append(int(line))
            return executed, calls.read_text(encoding="utf-8")

    def _from_calls(self, executed: dict[str, list[int]], log: str, lean: bool) -> str | None:
        transcript, excerpt = Transcript(log), Excerpt(executed)
        # An output that the transcript cannot trace to the framework would be a constant, and fail for ever.
        if transcript.last is None or (self._output and self._output not in transcript.outputs):
            return None
        script = self._assemble(excerpt, condense(transcript, self._output, lean, excerpt))
        return None if _CONCURRENT.search(script) else script

    def _from_adapter(self, executed: dict[str, list[int]]) -> str:
        op, adapter, device = self._prepared.case.op, self._target.framework.path, self._settings.device
        excerpt = Excerpt(executed)
        excerpt.imports.add("from types import SimpleNamespace")
        root = adapter / "__init__.py" if adapter.is_dir() else adapter
        topic = adapter / f"{self._target.framework.module_of(op).replace('.', '/')}.py"
        lines = [f"{excerpt.include(root, 'start')}({device!r})"] if excerpt.defines(root, "start") else []
        function = excerpt.include(topic if topic.is_file() else root, op.name)
        call = f"SimpleNamespace(variant={self._target.variant!r}, device={device!r})"
        arguments = ", ".join(f"{name}={literal(value)}" for name, value in self._prepared.arguments.items())
        lines.append(wrapped(f"outputs = {function}({call}, {arguments})"))
        if self._output:
            lines.append(f"{variable_for(self._output)} = np.asarray(outputs[{self._output!r}])")
        return self._assemble(excerpt, lines)

    def _assemble(self, excerpt: Excerpt, lines: Sequence[str]) -> str:
        environment = dict(self._target.framework.manifest.environment)
        if max((values.size for values in self._prepared.inputs.values()), default=0) > _SINGLE_THREADED:
            environment["OMP_NUM_THREADS"] = worker_environment(self._target.framework)["OMP_NUM_THREADS"]
        setup = ["import os", f"os.environ.update({environment!r})"] if environment else []
        imports = _merged((excerpt.imports | {"import numpy as np"}) - set(setup))
        started = [f"print({STARTED!r}, flush=True)"] if self._result.verdict in ("crash", "timeout") else []
        head, body = [self._header(), *setup, imports], [*started, *lines, *self._check()]
        return "\n\n".join(["\n".join(head), *excerpt.definitions, "\n".join(body)]) + "\n"

    def _header(self) -> str:
        result = self._result
        setting = wording.setting(self._results.info(result))
        lines = [f"{result.target} ({setting}), found by qconform's case {result.case}."]
        lines += [] if result.worst else [f"{result.verdict}: {wording.difference(result)}"]
        lines += [f"Cause: {self._results.causes[name].description}" for name in result.explanation]
        lines += [note for note in wording.caveats(result) if note.startswith(("ambiguous", "uncertain", "not native"))]
        return "\n".join(
            textwrap.fill(line, WIDTH, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)
            for line in lines
        )

    def _check(self) -> list[str]:
        worst, bound = self._result.worst, self._result.bound
        if self._output is None:
            return []
        name, truth = variable_for(self._output), self._prepared.truth[self._output].value
        if worst is None:
            return [f"assert np.shape({name}) == {truth.shape}, f'expected {truth.shape}, got {{np.shape({name})}}'"]
        actual = f"{name}[{', '.join(map(str, worst.index))}]" if worst.index else name
        expected = np.asarray(float(worst.expected), truth.dtype)[()]
        if np.isnan(expected):
            condition = f"np.isnan({actual})"
        elif bound and bound > np.finfo(np.float32).tiny and np.isfinite(expected):
            condition = f"abs(float({actual}) - {float(expected)!r}) <= {bound:.3g}"
        else:
            plain = np.isfinite(expected) and float(worst.expected) == float(expected)
            condition = f"{actual} == {worst.expected if plain else literal(expected)}"
        return [f"assert {condition}, f'expected {worst.expected}, got {{{actual}!s}}'"]


def _merged(imports: set[str]) -> str:
    """Import statements, with one line for each module that names come from."""
    names: dict[str, list[str]] = {}
    for statement in sorted(imports):
        if statement.startswith("from "):
            module, _, name = statement.partition(" import ")
            names.setdefault(module, []).append(name)
    plain = sorted(statement for statement in imports if statement.startswith("import "))
    return "\n".join([*plain, *(f"{module} import {', '.join(members)}" for module, members in names.items())])
