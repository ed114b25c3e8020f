"""Writing the reproducer, and checking that it shows what the run showed."""

import ast
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from qconform.errors import UserError
from qconform.judge.verdict import number
from qconform.process import Worker, worker_environment
from qconform.reference.floats import Array
from qconform.report import wording
from qconform.repro.excerpt import Excerpt
from qconform.results import Result, Results
from qconform.session import Settings, request_for
from qconform.spec.case import Prepared
from qconform.targets import Target

_WIDTH = 116
_STARTED = "calling the framework"


def write_script(prepared: Prepared, target: Target, settings: Settings, results: Results) -> str:
    """The script for the one result in `results`."""
    [result] = results.results
    op, adapter = prepared.case.op, target.framework.path
    excerpt = Excerpt(_executed_lines(prepared, target, settings))
    root = adapter / "__init__.py" if adapter.is_dir() else adapter
    start = excerpt.include(root, "start") if excerpt.defines(root, "start") else None
    topic = adapter / f"{op.topic}.py"
    function = excerpt.include(topic if topic.is_file() else root, op.name)

    arguments = [f"{name}={_literal(value)}" for name, value in prepared.arguments.items()]
    call = f"SimpleNamespace(variant={target.variant!r}, device={settings.device!r})"
    environment = {name: worker_environment(target.framework)[name] for name in ("OMP_NUM_THREADS",)}
    environment |= target.framework.manifest.environment
    imports = excerpt.imports | {"import numpy as np", "from types import SimpleNamespace"}
    parts = [
        _header(results),
        f"import os\nos.environ.update({environment!r})\n" + _merged(imports - {"import os"}),
        *excerpt.definitions,
        "\n".join(
            [
                *([f"{start}({settings.device!r})"] if start else []),
                f"print({_STARTED!r}, flush=True)" if result.worst is None else "",
                f"outputs = {function}(",
                *(_wrap(f"{argument},") for argument in (call, *arguments)),
                ")",
                *_check(prepared, result),
            ]
        ),
    ]
    return "\n\n".join(parts) + "\n"


def _executed_lines(prepared: Prepared, target: Target, settings: Settings) -> Mapping[str, list[int]]:
    """Run the case once more, traced, in a fresh worker, in which nothing is cached yet."""
    python = Path(settings.locations[target.framework.name].python or sys.executable)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "lines")
        worker = Worker(target.framework, python, settings.device, trace=log)
        try:
            worker.greet()
            worker.call(request_for(prepared, target), prepared.inputs, settings.timeout)
        finally:
            worker.close()
        executed: dict[str, list[int]] = {}
        for entry in log.read_text().splitlines():
            line, _, path = entry.partition(" ")
            executed.setdefault(path, []).append(int(line))
    return executed


def _header(results: Results) -> str:
    [result] = results.results
    lines = wording.describe(result, results).splitlines()[:-1]
    lines += ["", "Found by qconform. It needs only the framework and NumPy, and fails for as long as this happens."]
    return "\n".join(
        textwrap.fill(line.strip(), _WIDTH, initial_indent="# ", subsequent_indent="# ") or "#" for line in lines
    )


def _merged(imports: set[str]) -> str:
    """Import statements, with one line for each module that names come from."""
    names: dict[str, list[str]] = {}
    for statement in sorted(imports):
        if statement.startswith("from "):
            module, _, name = statement.partition(" import ")
            names.setdefault(module, []).append(name)
    plain = sorted(statement for statement in imports if statement.startswith("import "))
    return "\n".join([*plain, *(f"{module} import {', '.join(members)}" for module, members in names.items())])


def _literal(value: object) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value)
    if value.size == 0:
        return f"np.zeros({value.shape}, np.{value.dtype})"
    return f"np.array({_nested(value)}, np.{value.dtype.type.__name__})"


def _nested(values: Array) -> str:
    if values.ndim:
        return f"[{', '.join(_nested(np.asarray(row)) for row in values)}]"
    item = number(values[()])
    return item.replace("inf", "np.inf").replace("nan", "np.nan") if isinstance(item, str) else repr(item)


def _wrap(text: str) -> str:
    if "'" in text:
        return f"    {text}"
    return textwrap.fill(text, _WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False)


def _check(prepared: Prepared, result: Result) -> list[str]:
    worst = result.worst
    if worst is None and result.verdict != "deviates":
        return ["print(outputs)"]
    if worst is None:
        name = result.message.split()[0]
        shape = prepared.truth[name].value.shape
        return [f"shape = np.shape(outputs[{name!r}])", f"assert shape == {shape}, f'expected {shape}, got {{shape}}'"]
    dtype = prepared.truth[worst.output].value.dtype
    expected = np.asarray(float(worst.expected), dtype)
    return [
        f"actual = np.asarray(outputs[{worst.output!r}])[{', '.join(map(str, worst.index)) or '()'}]",
        f"expected = np.{dtype.type.__name__}({_nested(expected)})",
        f"print('{worst.output}{worst.index}: expected', expected, 'got', actual)",
        f"assert np.isclose(float(actual), float(expected), rtol=0, atol={result.bound or 0:.3g}, equal_nan=True)",
    ]


def verify(script: str, result: Result, target: Target, settings: Settings) -> None:
    """Run the script in the target's environment. One that shows something else must not reach a bug tracker."""
    ast.parse(script)
    python = settings.locations[target.framework.name].python or sys.executable
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "repro.py")
        path.write_text(script, encoding="utf-8")
        try:
            done = subprocess.run(
                [python, path],
                capture_output=True,
                text=True,
                errors="replace",
                timeout=settings.timeout + 60,
                check=False,
            )
        except subprocess.TimeoutExpired:
            if result.verdict == "timeout":
                return
            raise UserError(f"the script for {result.case} did not end; use `qconform run --case` instead") from None
    if not _shows(result, done):
        last = (done.stderr.strip().splitlines() or ["it passed"])[-1]
        raise UserError(
            f"{result.case} does not fail alike in a script ({last[:200]}); use `qconform run --case` instead"
        )


def _shows(result: Result, done: "subprocess.CompletedProcess[str]") -> bool:
    if result.worst is not None:
        printed = [line.rpartition(" got ")[2] for line in done.stdout.splitlines() if ": expected " in line]
        same = printed and np.isclose(float(printed[-1]), float(result.worst.actual), 1e-6, 0, equal_nan=True)
        return bool(same) and "AssertionError" in done.stderr
    if _STARTED not in done.stdout:
        return False
    if result.verdict == "crash":
        return done.returncode not in (0, 1)
    return ("AssertionError" if result.verdict == "deviates" else result.message.partition(":")[0]) in done.stderr
