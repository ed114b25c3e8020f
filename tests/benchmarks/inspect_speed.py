"""Time `qconform inspect` on MiniLM against ONNX Runtime's own `qdq_loss_debug`, each on one thread.

    python tests/benchmarks/inspect_speed.py FOLDER

The networks are built in FOLDER, and kept. It exits with 1 if a goal is missed.
"""

import os
import subprocess
import sys
from pathlib import Path

import networks

RUNS = 3
#: Prints the CPU seconds of a command and its worker, and the peak memory of the larger of the two.
METER = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status == 2)
"""
#: The SQNR of every activation and weight, as the tool's example computes them.
LOSS_DEBUG = """
import sys, tempfile
from pathlib import Path
import numpy as np, onnxruntime
from onnxruntime.quantization import qdq_loss_debug as debug

floating, quantized, *samples = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.graph_optimization_level = 1, onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
try:
    with tempfile.TemporaryDirectory() as folder:
        def activations(path):
            debug.modify_model_output_intermediate_tensors(path, Path(folder, "copy.onnx"))
            feeds = (dict(np.load(sample)) for sample in samples)
            return debug.collect_activations(str(Path(folder, "copy.onnx")), feeds, options)

        debug.compute_activation_error(debug.create_activation_matching(activations(quantized), activations(floating)))
        debug.compute_weight_error(debug.create_weight_matching(floating, quantized))
except Exception as error:
    print(error, file=sys.stderr)
    sys.exit(2)
"""


def metered(*command):
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    printed = subprocess.check_output([sys.executable, "-c", METER, *command], env=os.environ | threads)
    return tuple(map(float, printed.split()))


def main(folder):
    networks.minilm(folder)
    floating, model, one = folder / "minilm.onnx", folder / "minilm-static.onnx", folder / "sentences" / "0.npz"
    inspect = [sys.executable, "-m", "qconform", "inspect", model, "--float", floating, "--out", folder / "out"]
    tool = [networks.python_of("onnxruntime"), "-c", LOSS_DEBUG, floating, model]
    theirs = min(metered(*tool, one) for _ in range(RUNS))[0]
    ours, memory = min(metered(*inspect, "--no-experiments", "--inputs", one) for _ in range(RUNS))
    many, more_memory = metered(*inspect, "--no-experiments", "--inputs", one.parent)
    print(
        f"verdicts and SQNR: {ours:.1f} s, {ours / theirs:.2f} times qdq_loss_debug's {theirs:.1f} s (goal: 2 or less)"
    )
    print(f"each further sample: {(many - ours) / (len(networks.SENTENCES) - 1):.1f} s")
    print(f"memory: {memory / 1e6:.0f} MB with one sample, {more_memory / 1e6:.0f} MB with all (goal: no growth)")
    print(f"with the experiments: {metered(*inspect, '--inputs', one)[0]:.1f} s")
    return int(ours > 2 * theirs or more_memory > 1.2 * memory)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
