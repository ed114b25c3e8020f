"""Inspect real networks on every target that can run them, and print a line for each.

    python tests/benchmarks/inspect_networks.py FOLDER

The networks are built in FOLDER, and kept. It exits with 1 if an inspection fails or leaves a layer unexplained.
"""

import subprocess
import sys
from pathlib import Path

import networks

from qconform.report import layers, wording
from qconform.results.stored import read_results

#: The quantized model, the float one, the inputs and the framework.
NETWORKS = [
    *(
        (f"resnet18-{form}.onnx", "resnet18.onnx", "cat.npy", "onnxruntime")
        for form in ("defaults", "qdq", "operators")
    ),
    *((f"minilm-{form}.onnx", "minilm.onnx", "sentences", "onnxruntime") for form in ("static", "dynamic", "4bit")),
    *((f"mobilenet_{v}-int8.pt", f"mobilenet_{v}.pt", "cat.npy", "torch") for v in ("v2", "v3")),
    *((f"mobilenet_{v}-int8.tflite", f"mobilenet_{v}.tflite", "cat-nhwc.npy", "litert") for v in ("v2", "v3")),
    ("mobilenet_v3-16x8.tflite", "mobilenet_v3.tflite", "cat-nhwc.npy", "litert"),
]


def main(folder):
    for build in (networks.resnet18, networks.minilm, networks.mobilenets_in_torch, networks.mobilenets_as_tflite):
        build(folder)
    failed = False
    for model, original, inputs, framework in NETWORKS:
        out = folder / f"{model}.results"
        command = ["inspect", model, "--inputs", inputs, "--float", original, "--target", framework, "--out", out]
        done = subprocess.run(
            [sys.executable, "-m", "qconform", *command, "--install", "--no-experiments"],
            cwd=folder,
            stdout=subprocess.DEVNULL,
        )
        if done.returncode == 2:
            failed = True
            continue
        for inspected in layers.models(read_results(out)):
            wrong = [layer for layer in inspected.layers if layer.verdict == "deviates"]
            print(f"{inspected.title}: {wording.counts(inspected.layers).replace('not_run', 'unchecked')}")
            for layer in wrong:
                print(f"  {layers.layer_name(layer)}: {layers.remark(layer)}")
            failed |= not all(layer.explanation for layer in wrong)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute()))
