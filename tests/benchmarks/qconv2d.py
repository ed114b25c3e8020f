"""Time the reference's exact int8 layers against their bare float32 matrix products, and its convolution against
`onnx.reference` and ONNX Runtime. All run on one thread.

    python tests/benchmarks/qconv2d.py

It needs onnx, and builds ONNX Runtime's environment if that is missing. It exits with 1 if a goal is missed.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")  # before NumPy loads

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from qconform import reference
from qconform.targets.environments.locate import locate
from qconform.targets.manifest import frameworks

PARAMS = {"x_scale": 0.02, "x_zero_point": 101, "w_scale": 0.011, "y_scale": 0.37, "y_zero_point": 119}
IN_THE_RUNTIME = """
import sys, time, numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1] + "/model.onnx", options, ["CPUExecutionProvider"])
feed, times = {"x": np.load(sys.argv[1] + "/x.npy")}, []
for _ in range(30):
    start = time.process_time()
    [y] = session.run(None, feed)
    times.append(time.process_time() - start)
np.save(sys.argv[1] + "/y.npy", y)
print(min(times))
"""


def best(function, runs):
    times = []
    for _ in range(runs):
        start = time.process_time()
        y = function()
        times.append(time.process_time() - start)
    return min(times), y


def model_of(x, w):
    constants = {
        "x_scale": np.float32(PARAMS["x_scale"]),
        "x_zero_point": np.uint8(PARAMS["x_zero_point"]),
        "w": w,
        "w_scale": np.float32(PARAMS["w_scale"]),
        "w_zero_point": np.int8(0),
        "y_scale": np.float32(PARAMS["y_scale"]),
        "y_zero_point": np.uint8(PARAMS["y_zero_point"]),
    }
    graph = helper.make_graph(
        [helper.make_node("QLinearConv", ["x", *constants], ["y"], pads=[1, 1, 1, 1])],
        "convolution",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.UINT8, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def in_the_runtime(model, x):
    python = locate([frameworks()["onnxruntime"]], "cpu", [], None, True, print)["onnxruntime"].python
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.onnx").write_bytes(model.SerializeToString())
        np.save(Path(folder, "x.npy"), x)
        seconds = subprocess.check_output([python, "-c", IN_THE_RUNTIME, folder], text=True)
        return float(seconds), np.load(Path(folder, "y.npy"))


def operands(x, w):
    random = np.random.default_rng(0)
    return random.integers(0, 256, x, np.uint8), random.integers(-63, 64, w, np.int8)


def beside_its_product(name, op, shapes, factors, goal, **window):
    """Whether the layer misses its goal. It takes turns with the product, whose operands are ready in float32."""
    (x, w), (a, b) = operands(*shapes), map(np.float32, operands(*factors))
    rounds = [
        (best(lambda: op(x=x, w=w, dtype="uint8", **window, **PARAMS), 4)[0], best(lambda: a @ b, 4)[0])
        for _ in range(15)
    ]
    ours, bare = np.min(rounds, axis=0)
    ratio = f"{ours / bare:.2f} times its product's {bare * 1000:.1f} ms"
    print(f"{name:15}{ours * 1000:8.1f} ms, {ratio} (goal: {goal} or less)")
    return ours / bare > goal


def beside_other_programs():
    x, w = operands((1, 64, 56, 56), (64, 64, 3, 3))
    model = model_of(x, w)
    evaluator = ReferenceEvaluator(model)
    ours, y = best(lambda: reference.qconv2d(x=x, w=w, dtype="uint8", padding=1, **PARAMS), 30)
    plain, plain_y = best(lambda: evaluator.run(None, {"x": x})[0], 3)
    runtime, runtime_y = in_the_runtime(model, x)
    for name, seconds, codes in (
        ("qconform", ours, y),
        ("onnx.reference", plain, plain_y),
        ("ONNX Runtime", runtime, runtime_y),
    ):
        assert np.abs(codes.astype(int) - y).max() <= 1, f"{name} computed something else"
        print(f"{name:15}{seconds * 1000:8.1f} ms of CPU time")
    print(f"{plain / ours:.1f} times as fast as onnx.reference (goal: 25 or more)")
    print(f"{ours / runtime:.1f} times ONNX Runtime's time (goal: 4 or less)")
    return plain / ours < 25 or ours / runtime > 4


def main():
    dense, depthwise = [(1, 64, 56, 56), (64, 64, 3, 3)], [(1, 144, 56, 56), (144, 1, 3, 3)]
    missed = [
        beside_its_product("qlinear", reference.qlinear, [(128, 768), (3072, 768)], [(128, 768), (768, 3072)], 1.4),
        beside_its_product("qconv2d", reference.qconv2d, dense, [(64, 576), (576, 3136)], 1.4, padding=1),
        # With nine products an output, copying the windows and requantizing each cost more than the product.
        beside_its_product(
            "depthwise", reference.qconv2d, depthwise, [(144, 1, 9), (144, 9, 3136)], 7, padding=1, groups=144
        ),
        beside_other_programs(),
    ]
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main())
