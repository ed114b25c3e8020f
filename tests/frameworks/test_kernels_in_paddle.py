import subprocess
from pathlib import Path

import pytest

import qconform.adapters
from support import causes, one

TARGET = "paddle/onednn"
OPS = ["qlinear", "qconv2d", "qbatch_matmul"]

#: A product without a bias, which Paddle's passes leave in float.
FLOAT_FALLBACK = """
import sys
import numpy as np
sys.modules["qconform"] = package = type(sys)("qconform")
package.__path__ = []
sys.modules["qconform.adapters"] = adapters = type(sys)("qconform.adapters")
adapters.__path__ = [sys.argv[1]]
from qconform.adapters.paddle.inference import Model, run
model, threshold = Model(), np.asarray(127, np.float32)
x = model.activation(model.fed(np.ones((2, 3), np.float32)), threshold)
y = model.op("matmul_v2", {"X": x, "Y": model.weights(np.ones((3, 4), np.int8), threshold, 1)})
run(model, model.activation(y, threshold), "fc", "int8")
"""


@pytest.mark.parametrize("op", OPS)
def test_every_difference_is_explained(suite, op):
    ran = [r for r in suite.results if (r.op, r.target) == (op, TARGET) and r.verdict != "unsupported"]
    assert ran
    assert [r.case for r in ran if r.verdict != "exact" and not r.explanation] == []


def test_faults_of_the_passes_show_on_any_cpu(suite):
    assert "weight-scales-from-memory-chunks" in causes(suite, "qlinear", TARGET)
    square = one(suite, "symmetric_kernels/linear-per-channel-k5", TARGET)
    assert "square-weights-scaled-along-inputs" in square.explanation


def test_convolutions_get_new_weights(suite):
    assert causes(suite, "qconv2d", TARGET) & {"weights-halved", "weights-requantized-per-channel"}


def test_other_variants_declare_that_they_have_no_kernels(suite):
    assert {r.verdict for r in suite.results if r.op in OPS and r.target == "paddle/ptq"} == {"unsupported"}


def test_a_float_fallback_is_refused(locations):
    folder = Path(qconform.adapters.__file__).parent
    command = [locations["paddle"].python, "-c", FLOAT_FALLBACK, folder]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "WrongKernel: no fc wrote int8 codes" in done.stderr
