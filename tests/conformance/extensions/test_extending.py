"""Users' own ops and conventions. Each run has its own process, since what it registers stays."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from qconform.base.errors import UserError
from qconform.extensions import loading
from qconform.results.stored import read_results
from support import TESTS, qconform, qconform_here

EXAMPLE = TESTS.parent / "examples/my_op.py"

HALF_MULTIPLIER = '''
import a_library_that_only_the_worker_has
import numpy as np

def qlinear(call, x, w, bias, float_bias, x_scale, x_zero_point, w_scale, w_zero_point, y_scale, y_zero_point,
            dtype, relu, qmin, qmax, **others):
    from qconform.adapters.api import supported_if
    supported_if(dtype == "int8" and float_bias is None and not relu and not np.any(w_zero_point), "plain only")
    sums = (x.astype(np.int64) - x_zero_point) @ w.astype(np.int64).T + (0 if bias is None else bias)
    factor = np.float32(x_scale) * np.float32(w_scale) / np.float32(y_scale) + np.float32(2**-20)
    return {"y": np.clip(np.rint(sums * factor.astype(float)) + y_zero_point, qmin, qmax)}

def extend(qconform):
    import numpy as np

    @qconform.convention("multiplier-nudged", of="requantization")
    def nudged(sums, a_scale, b_scale, y_scale):
        """The multiplier is 2^-20 too large."""
        return sums * (a_scale * b_scale / y_scale + np.float32(2**-20)).astype(float)
'''


def explanations(folder):
    return {result.case: (result.verdict, result.explanation) for result in read_results(folder).results}


def test_an_op_of_ones_own_is_judged_explained_and_accepted(tmp_path):
    run = "run", "--target", EXAMPLE, "--op", "qabs", "--out", "out"
    assert qconform(*run, cwd=tmp_path).returncode == 1
    found = explanations(tmp_path / "out")
    assert found["my_op/ties"] == ("convention", ["ties-downward"])
    assert {name for _, names in found.values() for name in names} == {"ties-downward", "magnitude-in-8-bits"}
    assert all(
        names and (verdict == "deviates") == ("magnitude-in-8-bits" in names) for verdict, names in found.values()
    )

    assert qconform_here("report", "out", "--out", "merged", cwd=tmp_path).returncode == 1
    assert "Widen the codes" in (tmp_path / "merged/report.html").read_text(encoding="utf-8")
    assert "--extend" in qconform_here("draft-known", "out", cwd=tmp_path).stdout
    assert qconform("--extend", EXAMPLE, "draft-known", "out", "--out", "known.toml", cwd=tmp_path).returncode == 0
    assert qconform(*run, "--known", "known.toml", cwd=tmp_path).returncode == 0


def test_a_convention_reaches_jobs_in_other_processes_and_the_library_stays_out_of_ours(tmp_path):
    (tmp_path / "chip.py").write_text(HALF_MULTIPLIER)
    (tmp_path / "a_library_that_only_the_worker_has.py").write_text("import sys\nassert 'typer' not in sys.modules")
    chosen = "--case", "kernels/linear-ties-int8-quarter", "--case", "quantize*/*"  # enough for processes
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    qconform("run", "--target", "chip.py", *chosen, "-n", "2", "--out", "out", cwd=tmp_path, env=environment)
    assert explanations(tmp_path / "out")["kernels/linear-ties-int8-quarter"][1] == ["multiplier-nudged"]


def test_a_package_brings_its_op_to_every_command_and_to_pytest(tmp_path):
    site = tmp_path / "site"
    (site / "mychip-1.0.dist-info").mkdir(parents=True)
    (site / "mychip-1.0.dist-info/METADATA").write_text("Name: mychip\nVersion: 1.0\n")
    (site / "mychip-1.0.dist-info/entry_points.txt").write_text("[qconform.adapters]\nmychip = mychip_qconform\n")
    (site / "mychip_qconform").mkdir()
    shutil.copy(EXAMPLE, site / "mychip_qconform/__init__.py")
    spec = shutil.copy(EXAMPLE.with_suffix(".toml"), site / "mychip_qconform")
    environment = os.environ | {"PYTHONPATH": str(site)}
    assert "| `x_scale` | float | 0.5 |" in qconform("describe", "qabs", env=environment).stdout
    command = [sys.executable, "-m", "pytest", spec, "--target=mychip", "--out=out", "--strict-markers", "-k", "ties"]
    subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=False)
    assert explanations(tmp_path / "out") == {"my_op/ties": ("convention", ["ties-downward"])}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("np.rint(1)", "import or define np inside it"),
        ("1 / 0", "line 3: ZeroDivisionError"),
        ("qconform.cases('absent.toml')", "there is no file"),
        ("@qconform.op(inputs={})\ndef quantize(): 'A.'", "quantize is taken"),
        ("@qconform.op(inputs={})\ndef mine(): pass", "has no docstring"),
        ("@qconform.op(inputs={})\ndef mine(scale): 'A.'", "scale is neither among the inputs nor annotated"),
        ("@qconform.op(inputs={'x': 'int7'})\ndef mine(x): 'A.'", "no NumPy type"),
        ("@qconform.convention('unexplained', of='rounding')\ndef _(v): 'A.'", "unexplained is taken"),
        ("@qconform.convention('Mine!', of='rounding')\ndef _(v): 'A.'", "cannot name a convention"),
        ("@qconform.convention('mine', of='roundng')\ndef _(v): 'A.'", "rounding"),
    ],
)
def test_a_mistake_names_its_file_and_its_cause(tmp_path, body, message):
    path = tmp_path / "chip.py"
    path.write_text("import numpy as np\ndef extend(qconform):\n" + textwrap.indent(body, "    "))
    with pytest.raises(UserError, match=f"chip.py: .*{message}"):
        loading.load(path)
