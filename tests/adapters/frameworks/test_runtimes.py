"""The LiteRT and ONNX Runtime adapters refuse to run a model on other kernels than those under test."""

import subprocess

from qconform.adapters.worker.folders import ADAPTERS

PRELUDE = f"""
import sys, types
import numpy as np
for name, path in (("qconform", []), ("qconform.adapters", [{str(ADAPTERS)!r}])):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = path
from qconform.adapters.api import Call
"""


def printed(location, script):
    done = subprocess.run([location.python, "-I", "-c", PRELUDE + script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_declined_delegate_is_reported(locations):
    script = """
from qconform.adapters.frameworks.litert.interpreter import WrongKernel, run
from qconform.adapters.frameworks.litert.model import Operator, fed, options, result

x, codes, real = fed(np.float32([1, 2])), result([2], "int8", 1.0), result([2], "float32")
pair = [Operator("QUANTIZE", [x], [codes]), Operator("DEQUANTIZE", [codes], [real])]
faked = Operator("FAKE_QUANT", [real], [result([2], "float32")], options("FakeQuant", min=0, max=255, numBits=8))
wide = Operator("QUANTIZE", [x], [result([2], "int16", 1.0)])
for variant, operators in ("xnnpack", pair), ("builtin", [wide]), ("xnnpack", [wide]), ("xnnpack", [*pair, faked]):
    try:
        print(run(Call(variant, "cpu"), *operators).tolist())
    except WrongKernel as error:
        print(error)
"""
    assert printed(locations["litert"], script) == [
        "[1.0, 2.0]",
        "[1, 2]",
        "XNNPACK declined QUANTIZE; builtin kernels would run",
        "XNNPACK declined part of QUANTIZE, DEQUANTIZE, FAKE_QUANT; builtin kernels would run",
    ]


def test_a_pattern_left_in_float_is_reported(locations):
    script = """
from qconform.adapters.graphs.builder import Graph
from qconform.adapters.frameworks.onnxruntime.session import WrongKernel, run

graph = Graph()
total = graph.node("Add", graph.dequantized(np.uint8([1, 2]), 1.0), graph.dequantized(np.uint8([3, 4]), 1.0))
y = graph.quantized(total, 1.0, 0, "uint8")
for variant in "optimized", "unoptimized":
    try:
        print(run(Call(variant, "cpu"), graph, y, ["QLinearAdd"]).tolist())
    except WrongKernel as error:
        print(error)
"""
    fused, unfused = printed(locations["onnxruntime"], script)
    assert fused == "[4, 6]"
    assert unfused.startswith("QLinearAdd would not run: the session's graph is DequantizeLinear")
