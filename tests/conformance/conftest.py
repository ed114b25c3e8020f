import json
import os
import signal
import subprocess
import sys

import pytest

from support import FAKES, qconform_here


@pytest.fixture(autouse=True, scope="module")
def _own_cache(tmp_path_factory):
    """Runs leave a note there for `--resume`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QCONFORM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def faithful():
    return FAKES / "faithful.py"


@pytest.fixture
def rounds_away():
    return FAKES / "rounds_away.py"


@pytest.fixture
def spec(tmp_path):
    """Write a quantize spec with one case for each `id=(scale, zero_point, x)`."""

    def write(name="mine", **cases):
        path = tmp_path / f"{name}.toml"
        entries = (
            f'[[case]]\nid = "{id}"\nparams = {{ scale = {scale}, zero_point = {zero_point}, dtype = "int8" }}\n'
            f"inputs = {{ x = {x} }}\n"
            for id, (scale, zero_point, x) in cases.items()
        )
        path.write_text('format = 1\nop = "quantize"\n' + "".join(entries))
        return path

    return write


def refuse_constant(name):
    raise AssertionError(f"{name} is not strict JSON")


@pytest.fixture
def run(tmp_path):
    """`qconform run` in a scratch folder. The answer has the results file as `file`, and its `cases` by id."""

    def call(*arguments, out="out", **variables):
        done = qconform_here("run", *arguments, "--out", out, cwd=tmp_path, env=variables)
        path = tmp_path / out / "results.json"
        if path.exists():
            done.file = json.loads(path.read_text(), parse_constant=refuse_constant)
            done.cases = {result["case"].partition("/")[2]: result for result in done.file["results"]}
        return done

    return call


@pytest.fixture
def launch(tmp_path):
    """Start the command line as a process that the test can signal. `before` runs in it first."""
    started = []

    def call(*arguments, before=lambda: None, **variables):
        def prepare():
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a job in a shell's background inherits it as ignored
            before()

        command = [sys.executable, "-m", "qconform", *map(str, arguments)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        started.append(
            subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables, preexec_fn=prepare, **options)
        )
        return started[-1]

    yield call
    for process in started:
        with process:
            process.kill()
