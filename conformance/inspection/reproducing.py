"""A layer that deviates, as a model of its own with its input and a script."""

import io
import itertools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from qconform.adapters.inspection.records import Bias, Node
from qconform.base.errors import UserError, unknown
from qconform.inspection.model import suffix_of
from qconform.inspection.onnx_files.runtime import OnnxRuntime
from qconform.inspection.replay import HeldNode, expected_of
from qconform.inspection.request import Opened
from qconform.inspection.rows import case_names, judged, rows
from qconform.inspection.runtime import Absent, Feeds, Runtime
from qconform.inspection.standard.formulas import ranges_of
from qconform.inspection.standard.ranges import Range
from qconform.reference.core.arrays import Array, f64
from qconform.report import wording
from qconform.results.records import LayerResult
from qconform.targets.tether import run_tethered

_WRONG = "outputs are not what the model file means"
_SCRIPT = '''"""One layer of a quantized model, on its input there. It exits with 1 while its output is wrong."""

import sys
from pathlib import Path

import numpy as np
{runner}

# {heading}
here = Path(__file__).parent
inputs, expected = np.load(here / "inputs.npz"), np.load(here / "expected.npz")
y = run(str(here / {model!r}), [inputs[name] for name in inputs.files])

# Rounding may give any value from `low` to `high`.
wrong = (y < expected["low"]) | (y > expected["high"]) | (np.isnan(y) != np.isnan(expected["y"]))
if wrong.any():
    worst = np.unravel_index(np.where(wrong, np.abs(y - expected["y"].astype(float)), 0).argmax(), y.shape)
    print(f"y{{[int(at) for at in worst]}}: expected {{expected['y'][worst]}}, got {{y[worst]}}")
    sys.exit(f"{{wrong.sum()}} of {{y.size}} {wrong}")
print("Every output is right.")
'''


def reproduce_layer(model: Opened, name: str) -> tuple[dict[str, bytes], LayerResult]:
    """The files, by name, for the first target and sample on which the layer deviates. They have been run."""
    runtime, feeds, node, result = _first_failure(model, name)
    if node.repeats:
        raise UserError(f"--layer: {name} is in a loop or a branch; save that body as a model, and inspect it")
    try:
        runner = runtime.ask("runner", None, settings=runtime.settings)
    except Absent:
        raise UserError(f"no script can be written for {runtime.target.name} yet; report the model itself") from None
    info = runtime.session.info(runtime.target.framework)
    cause = " + ".join(result.explanation) or "unexplained"
    heading = f"{node.name!r} ({result.kernel!r}) on {runtime.target.name} ({wording.setting(info)}): {cause}"
    file = f"layer{suffix_of(runtime.kind)}"
    script = _SCRIPT.format(runner=runner, heading=heading, model=file, wrong=_WRONG).encode()
    bias, problem = next((bias for bias in model.outline.biases if bias.layer == node.name), None), ""
    allowed = _allowed(node, bias)
    if isinstance(runtime, OnnxRuntime):
        drafts = runtime.excerpts(feeds, node, allowed)
    else:
        assert allowed is not None
        drafts = iter([(runtime.ask("excerpt", runtime.path, feeds=feeds, tensor=node.writes[0]), allowed)])
    for excerpt, expected in drafts:
        low, high = expected.ends() or (expected.centre, expected.centre)
        files = {
            file: excerpt.content.tobytes(),
            "inputs.npz": _archive({f"x{at}": values for at, values in enumerate(excerpt.inputs)}),
            "expected.npz": _archive({"y": expected.centre, "low": low, "high": high}),
            "repro.py": script,
        }
        if not (problem := _objection(files, runtime)):
            return files, result
    raise UserError(f"{name} deviates in the model, but not as a model of its own ({problem}); report the whole model")


def _first_failure(model: Opened, name: str) -> tuple[Runtime, Feeds, Node, LayerResult]:
    verdicts, names = [], list[str]()
    for (runtime, _), feeds in ((pair, feeds) for pair in model.runtimes for feeds in model.samples):
        trace = runtime.trace(feeds)
        for row in rows(trace, case_names(runtime.path.stem, trace.nodes)):
            names.append(row.name.partition("/")[2])
            if name in (row.name, names[-1]):
                result = judged(runtime, model.outline, row)
                if result.verdict == "deviates":
                    return runtime, feeds, row.node, result
                verdicts.append(result.verdict.replace("not_run", "unchecked"))
        names = list(dict.fromkeys(names))
    if not verdicts:
        raise UserError(f"--layer: {unknown('layer', name, names)}")
    found = " or ".join(dict.fromkeys(verdicts))
    raise UserError(f"--layer: {name} does not deviate here, but is {found}; give the inputs on which it does")


def _allowed(node: Node, bias: Bias | None) -> Range | None:
    """In the layout of the node's output. None for a layer that was held against an ONNX file."""
    if isinstance(node, HeldNode) and node.held and node.held.verdict == "deviates":
        return None
    if node.output is None or len(node.checks or node.formulas) != 1:
        raise UserError(f"--layer: {node.name} is checked in several parts, so no one output stands for it")
    if node.checks:
        truth, actual = expected_of(node.checks[0], bias), node.checks[0].outputs["y"]
        allowed = Range.spanning(f64(truth.value), map(f64, truth.centres[1:]), truth.radius, truth.value.dtype)
    else:
        allowed, actual = list(ranges_of(node.formulas[0]))[-1], node.formulas[0].y.values
    y = node.output.values
    orders = itertools.permutations(range(actual.ndim))
    order = next((o for o in orders if np.array_equal(actual.transpose(o).ravel(), y.ravel(), equal_nan=True)), None)
    return allowed.moved(lambda values: values.transpose(order).reshape(y.shape))


def _archive(arrays: dict[str, Array]) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)  # type: ignore[arg-type]
    return file.getvalue()


def _objection(files: dict[str, bytes], runtime: Runtime) -> str:
    """What the script does in place of failing. Empty if it fails."""
    settings = runtime.session.settings
    python = settings.locations[runtime.target.framework.name].python or ""
    with tempfile.TemporaryDirectory(prefix="qconform-") as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        try:
            done = run_tethered([python, Path(folder, "repro.py")], timeout=2 * settings.timeout, cwd=folder)
        except subprocess.TimeoutExpired:
            return "it did not end"
    return "" if _WRONG in done.stderr else "it is right there" if not done.returncode else done.stderr.strip()[-200:]
