"""Time `qconform inspect` on SmolLM2-135M in Q4_0, beside the least that a check with the `gguf` package must do.

    python tests/benchmarks/checkpoint.py [model.safetensors]

Without the file it needs huggingface_hub, and downloads 269 MB. It exits with 1 if a goal is missed.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from safetensors.numpy import load_file

sys.path.insert(0, str(Path(__file__).parents[1]))
from checkpoint_files import converted, write_gguf

LAYERS, HEADS = 30, (9, 3)
#: It quantizes again, compares the bytes, and measures the error.
BARE = f"""
import sys, gguf, numpy as np
from safetensors.numpy import load_file
from checkpoint_files import converted
tensors = {{tensor.name: tensor for tensor in gguf.GGUFReader(sys.argv[1]).tensors}}
for name, x in converted(load_file(sys.argv[2]), heads={HEADS}, layers={LAYERS}):
    data, kind = tensors[name].data, tensors[name].tensor_type
    assert np.array_equal(gguf.quantize(x, kind), data) and np.linalg.norm(gguf.dequantize(data, kind) - x) >= 0
"""
#: A child's peak memory starts from its parent's, so a small process stands between.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


def cost(*words):
    """The least seconds of CPU time of two runs, and the peak memory in MB."""
    variables = os.environ | {"PYTHONPATH": sys.path[0], "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", METER, sys.executable, *map(str, words)]
    return min(tuple(map(float, subprocess.check_output(command, env=variables).split())) for _ in range(2))


def download():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")


def main():
    floats = sys.argv[1] if sys.argv[1:] else download()
    with tempfile.TemporaryDirectory() as folder:
        tensors = converted(load_file(floats), heads=HEADS, layers=LAYERS)
        model = write_gguf(Path(folder, "model.gguf"), tensors, heads=HEADS)
        ours = cost("-m", "qconform", "inspect", model, "--float", floats, "--out", Path(folder, "out"))
        bare = cost("-c", BARE, model, floats)
    print(f"qconform inspect {ours[0]:5.1f} s of CPU time, {ours[1]:5.0f} MB")
    print(f"the bare check   {bare[0]:5.1f} s of CPU time, {bare[1]:5.0f} MB")
    print(f"time: {ours[0] / bare[0]:.2f} (goal: 1.5 or less); memory: {ours[1] / bare[1]:.2f} (goal: 0.5 or less)")
    return ours[0] > 1.5 * bare[0] or ours[1] > 0.5 * bare[1]


if __name__ == "__main__":
    sys.exit(main())
