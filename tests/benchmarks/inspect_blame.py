"""Hold the layer that `qconform inspect` blames against brute force: every layer put back to float in turn.

    python tests/benchmarks/inspect_blame.py FOLDER [MODEL...]

The networks are built in FOLDER, and kept. It exits with 1 if brute force finds a layer that gains 0.5 dB more.
"""

import sys
from pathlib import Path

import networks
import numpy as np

from qconform.inspection.examine import examine
from qconform.inspection.request import Request, opened
from qconform.inspection.rows import case_names, rows
from qconform.inspection.runtime import RunFailed
from qconform.inspection.signal.sqnr import FloatModel
from qconform.results.known import Known

MODELS = (
    *(f"minilm-{form}" for form in ("dynamic", "4bit", "operators", "static")),
    *(f"resnet18-{form}" for form in ("defaults", "operators")),
)


def brute_force(runtime, original, outline, feeds):
    trace = runtime.trace(feeds)
    names = case_names(runtime.path.stem, trace.nodes)
    compared = FloatModel(original, outline.inputs).compare(feeds, trace, names)

    def noise(node=None, own=None):
        return np.sum((runtime.restored(node, own, original)(feeds)[0] - np.float64(compared.outputs[0][2])) ** 2)

    before, gains = noise(), {}
    for row in (row for row in rows(trace, names) if not row.node.in_float):
        try:
            gains[row.name] = 10 * np.log10(before / noise(row.node, compared.originals.get(row.name)))
        except RunFailed:  # a dequantizer or a pooling of codes, which loses nothing
            continue
    return gains


def main(folder, models):
    networks.minilm(folder)
    networks.resnet18(folder)
    missed = False
    for name in models:
        inputs = folder / ("sentences/0.npz" if "minilm" in name else "cat.npy")
        request = Request(folder / f"{name}.onnx", [str(inputs)], folder / f"{name.partition('-')[0]}.onnx")
        with opened(request, Known(), print) as model:
            [(runtime, original)] = model.runtimes
            inspection, layers = examine(runtime, model.outline, model.samples, original, [], lambda *_: None)
            gains = brute_force(runtime, original, model.outline, model.samples[0])
        blamed = max((x for x in layers if "gain" in x.metrics), key=lambda x: float(x.metrics["gain"])).case
        best = max(gains, key=gains.get)
        print(f"{blamed} gains {gains[blamed]:.1f} dB; the best of {len(gains)} is {best} with {gains[best]:.1f} dB")
        print(f"  {inspection.experiments}", flush=True)
        missed |= gains[best] > gains[blamed] + 0.5
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:] or MODELS))
