"""Time `qconform inspect` on ResNet-18 against one run of the same file in `onnx.reference`, each on one thread.

    python tests/benchmarks/inspect_resnet18.py FOLDER

The networks are built in FOLDER, and kept. It exits with 1 if a goal is missed.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")  # before NumPy loads

import json
import subprocess
import sys
import time
from pathlib import Path

import networks
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

FORMS = {"standard": "operator form", "qdq": "QDQ form"}
RUNS = 3
#: Prints the CPU seconds of a command and its worker, and the peak memory of the larger of the two.
METER = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status == 2)
"""


def in_onnx_reference(model, image):
    start = time.process_time()
    ReferenceEvaluator(onnx.load(model)).run(None, {"image": image})
    return time.process_time() - start


def inspected(model, inputs, out):
    command = [sys.executable, "-m", "qconform", "inspect", model, "--inputs", inputs, "--out", out]
    seconds, memory = map(float, subprocess.check_output([sys.executable, "-c", METER, *command]).split())
    layers = json.loads((out / "results.json").read_text())["results"]
    assert sum(layer["op"] == "qconv2d" for layer in layers) == 20, "not every convolution was checked"
    return seconds, memory


def main(folder):
    networks.resnet18(folder)
    photos, missed = np.load(folder / "photos.npy"), False
    np.save(folder / "samples.npy", photos[:, None])
    for name, form in FORMS.items():
        model = folder / f"resnet18-{name}.onnx"
        plain = min(in_onnx_reference(model, photos[:1]) for _ in range(RUNS))
        one, memory = min(inspected(model, folder / "cat.npy", folder / "out") for _ in range(RUNS))
        further = (inspected(model, folder / "samples.npy", folder / "out")[0] - one) / (len(photos) - 1)
        print(f"{form}: onnx.reference takes {plain:.2f} s of CPU time")
        print(f"  the command, on one image: {one:.2f} s, {one / plain:.2f} of that (goal: 0.2 or less)")
        print(f"  each further image:        {further:.2f} s, {further / plain:.2f} of that")
        print(f"  memory: two processes of at most {memory / 1e9:.2f} GB each (goal: under 2 in all)")
        missed |= one > plain / 5 or 2 * memory >= 2e9
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
