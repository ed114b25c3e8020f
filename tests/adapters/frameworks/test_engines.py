"""OpenVINO and ExecuTorch."""

import os
import subprocess

import numpy as np
import onnx.parser
import pytest

from qconform.adapters.worker.folders import ADAPTERS
from qconform.results.stored import read_results
from support import causes, has_vnni, one, qconform

OPENVINO = "openvino/float32"

PADDED_MEAN = """
<ir_version: 10, opset_import: ["": 21]>
pooling (float[1, 8, 6, 6] x) => (float[1, 8, 6, 6] y) <float s = {0.02}, uint8 z = {100}> {
    [in] codes = QuantizeLinear(x, s, z)
    real = DequantizeLinear(codes, s, z)
    [mean] means = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(real)
    result = QuantizeLinear(means, s, z)
    y = DequantizeLinear(result, s, z)
}
"""

#: It stops any attempt to send, or to start a process that would, and prints it.
GUARD = """
import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request", "os.fork"):
        print(event, flush=True)
        raise PermissionError(event)
sys.addaudithook(refuse)
"""

QUANTIZE = f"""
import importlib, types
import numpy as np
for name, path in (("qconform", []), ("qconform.adapters", [{str(ADAPTERS)!r}])):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = path
from qconform.adapters.api import Call
adapter = importlib.import_module(f"qconform.adapters.frameworks.{{sys.argv[1]}}.quantize")
grid = dict(scale=1.0, zero_point=0, dtype="int8", qmin=-128, qmax=127, axis=None)
print(adapter.quantize(Call(sys.argv[2], "cpu"), np.float32([2.25]), **grid)["y"].tolist())
"""


@pytest.mark.parametrize(
    ("case", "target", "cause"),
    [
        ("pooling/padding-is-the-zero-point", OPENVINO, "padding-is-code-zero"),
        ("quantize_formats/huge-int16", OPENVINO, "unit-grid-only-cast"),
        ("quantize_formats/float8-special-e5m2-not_saturate", OPENVINO, "float8-always-clamped"),
        ("quantize/huge-int8-length6", "executorch/portable", "int64-overflow-before-clamp"),
    ],
)
def test_a_fault_gets_its_name_and_its_source(suite, case, target, cause):
    result = one(suite, case, target)
    assert (result.verdict, result.standings[cause].kind) == ("deviates", "fault")


def test_openvino_halves_signed_weights_only_without_vnni(suite):
    assert ("weight-codes-halved" in causes(suite, "qconv2d", OPENVINO)) != has_vnni(suite, OPENVINO)


def test_a_layer_that_runs_in_float_says_so(suite):
    assert "on integers" in one(suite, "kernels/conv-ties-dense-uint8-quarter", OPENVINO).api
    assert "on float32" in one(suite, "kernels/conv-unsigned-weights-sixth", OPENVINO).api


def test_inspect_blames_openvinos_pooling_and_nothing_else(locations, tmp_path):
    onnx.save(onnx.parser.parse_model(PADDED_MEAN), tmp_path / "model.onnx")
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).uniform(-2, 2, (1, 8, 6, 6)).astype(np.float32))
    done = qconform("inspect", "model.onnx", "--inputs", "x.npz", "--target", OPENVINO, "--out", "out", cwd=tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    [blamed] = [layer for layer in read_results(tmp_path / "out").results if layer.verdict == "deviates"]
    assert (blamed.case.rpartition("/")[2], "padding-is-code-zero" in blamed.explanation) == ("mean", True)


def guarded(location, home, script, *arguments):
    """Outside CI, importing openvino would send a usage event and record it under the home folder."""
    environment = {name: value for name, value in os.environ.items() if name != "CI"} | {"HOME": str(home)}
    command = [location.python, "-I", "-c", GUARD + script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert not list(home.glob("intel*"))
    return done


@pytest.mark.parametrize(("framework", "variant"), [("openvino", "float32"), ("executorch", "xnnpack")])
def test_an_adapter_sends_nothing(locations, tmp_path, framework, variant):
    done = guarded(locations[framework], tmp_path, QUANTIZE, framework, variant)
    assert done.stdout.splitlines() == ["[2]"], done.stderr


def test_a_reproducer_for_openvino_sends_nothing(locations, tmp_path):
    made = qconform("repro", "quantize_formats/huge-int16", "--target", OPENVINO, "--out", tmp_path / "repro.py")
    assert made.returncode == 0, made.stderr
    done = guarded(locations["openvino"], tmp_path, (tmp_path / "repro.py").read_text())
    assert (done.stdout, "AssertionError: expected" in done.stderr) == ("", True)
