import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from qconform.adapters.worker.transcript.literals import literal
from support import qconform_here

TYPES = st.sampled_from(["bool", "int8", "uint8", "int64", "float16", "float32", "float64"])
CHIP = """
import numpy as np

def compiled(function):
    return lambda *arguments: function(*arguments)

class Device:
    def __init__(self, ready=False):
        self.ready = ready
    def __enter__(self):
        return self
    def __exit__(self, *error):
        self.ready = False
    def fill(self, x, scale, out):
        out[...] = self.quantize(x, scale)
    def name(self):
        return "chip"
    def quantize(self, x, scale):
        assert self.ready
        steps = np.float64(x / np.float32(scale))
        return np.nan_to_num(np.trunc(steps + np.copysign(0.5, steps)))
"""


def run_script(path):
    assert "import qconform" not in path.read_text()
    assert "from qconform" not in path.read_text()
    return subprocess.run([sys.executable, "-B", path], capture_output=True, text=True, check=False)


def test_repro_shrinks_to_one_element_and_the_script_shows_it(rounds_away, tmp_path):
    done = qconform_here("repro", "near-ties-int8-scale1.0", "--target", rounds_away, "--out", tmp_path / "r.py")
    assert "several cases" in done.stderr
    done = qconform_here(
        "repro", "quantize/near-ties-int8-scale1.0", "--target", rounds_away, "--out", tmp_path / "r.py"
    )
    assert "input elements: 1 of 509" in done.stdout, done.stderr
    shown = run_script(tmp_path / "r.py")
    assert (shown.returncode, "AssertionError: expected" in shown.stderr) == (1, True)
    assert "Ties round away from zero" in (tmp_path / "r.py").read_text()


@pytest.mark.parametrize(
    ("scale", "last_words"), [(101, "no such kernel"), (102, "calling the framework"), (110, "got (1, 1)")]
)
def test_errors_crashes_and_wrong_shapes_reproduce(spec, faithful, tmp_path, scale, last_words):
    path = spec(bad=(scale, 0, [1.0, 2.0]))
    done = qconform_here("repro", "mine/bad", "--spec", path, "--target", faithful, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    shown = run_script(tmp_path / "repro_mine_bad_faithful.py")
    assert (shown.returncode, last_words in shown.stdout + shown.stderr) == (
        -signal.SIGABRT if scale == 102 else 1,
        True,
    )


@pytest.fixture
def library(tmp_path):
    """Write an adapter with this body for `quantize`, around a library that rounds ties away from zero."""
    (tmp_path / "chip.py").write_text(CHIP)

    def repro(body):
        source = "import numpy as np\nimport chip\ndef quantize(call, x, scale, **params):\n    call.using('chip')\n"
        (tmp_path / "adapter.py").write_text(source + textwrap.indent(textwrap.dedent(body), "    "))
        arguments = "quantize/ties", "--target", "adapter.py", "--out", "r.py"
        done = qconform_here("repro", *arguments, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)})
        assert done.returncode == 0, done.stderr
        assert run_script(tmp_path / "r.py").returncode == 1
        (tmp_path / "chip.py").write_text(CHIP.replace("np.trunc(steps + np.copysign(0.5, steps))", "np.rint(steps)"))
        assert run_script(tmp_path / "r.py").returncode == 0, "the script must pass once the library is mended"
        return (tmp_path / "r.py").read_text()

    return repro


def test_a_script_has_the_librarys_calls_and_nothing_of_the_adapter(library):
    script = library(
        """
        def run(values):
            return device.quantize(values, scale * 1.0)
        device = chip.Device()
        device.name()
        unused = device.name()
        with device as opened:
            opened.ready = x.ndim > 0
            codes = chip.compiled(run)(x.ravel())
        return {"y": np.clip(codes + params["zero_point"], params["qmin"], params["qmax"]).reshape(x.shape)}
        """
    )
    assert (script.count(".name()"), "params" in script, "def run(values):" in script) == (1, False, True)
    assert len(script.splitlines()) < 22


def test_an_answer_that_the_library_writes_into_an_array_is_followed(library):
    script = library(
        """
        out = np.zeros(x.shape)
        chip.Device(ready=True).fill(x, scale, out)
        return {"y": np.clip(out, -128, 127)}
        """
    )
    assert "def quantize(" not in script


def test_an_answer_that_cannot_be_traced_is_not_written_in_as_a_constant(library):
    script = library(
        """
        codes = chip.Device(ready=True).quantize(x, scale)
        return {"y": np.array(eval(f"{np.clip(codes, -128, 127).tolist()}"))}
        """
    )
    assert "def quantize(" in script


@pytest.mark.parametrize(
    "command",
    [
        ["repro", "qat_parity/default-conv-bn-linear", "--target", "torch/x86"],
        ["port", "torch/x86", "onnxruntime", "--op", "qat_training"],
        ["vectors", "export", "v", "--op", "export"],
    ],
    ids=lambda command: command[0],
)
def test_a_whole_model_is_refused_with_the_reason(command, tmp_path):
    done = qconform_here(*command, cwd=tmp_path)
    assert (done.returncode, "a whole model" in done.stderr, list(tmp_path.iterdir())) == (2, True, [])


@given(arrays.arrays(TYPES, arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)))
def test_a_literal_gives_its_array_back(values):
    copy = eval(literal(values))
    assert (copy.dtype, copy.shape) == (values.dtype, values.shape)
    assert np.array_equal(copy, values, equal_nan=True)
    assert np.array_equal(np.signbit(copy), np.signbit(values)) or np.isnan(values).any()


def test_a_passing_case_has_no_reproducer(faithful, tmp_path):
    done = qconform_here("repro", "quantize/ties", "--target", faithful, cwd=tmp_path)
    assert (done.returncode, "nothing to reproduce" in done.stderr, list(tmp_path.iterdir())) == (2, True, [])
