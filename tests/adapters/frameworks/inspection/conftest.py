"""Small models for each runtime, and `inspect` on workers that stay alive."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from onnx import numpy_helper

from qconform.adapters.worker.folders import ADAPTERS
from qconform.inspection.examine import assemble, examine
from qconform.inspection.inputs.samples import given_samples, random_samples
from qconform.inspection.model import format_of, targets_for
from qconform.inspection.request import runtimes_of
from qconform.report.layers import models as inspected_models
from qconform.results import gate
from qconform.results.known import Known
from qconform.run.executor import Settings
from qconform.run.session import Session
from qconform.targets.environments.locate import locate
from qconform.targets.manifest import frameworks

WRITERS = ("onnxruntime", "litert", "torch")


@pytest.fixture(scope="session")
def runtimes():
    chosen = [frameworks()[name] for name in (*WRITERS, "tflite-micro")]
    live = Session(Settings(locate(chosen, "cpu", [], None, True, print)), Known())
    yield live
    live.close()


@pytest.fixture(scope="session")
def folder(runtimes, tmp_path_factory):
    made = tmp_path_factory.mktemp("models")
    for name in WRITERS:
        script = Path(__file__).with_name("models") / f"for_{name}.py"
        subprocess.run([runtimes.settings.locations[name].python, script, made, ADAPTERS], check=True)
    return made


class Inspected:
    def __init__(self, results):
        self.results, (self.model,) = results, inspected_models(results)
        self.layers = {layer.case.partition("/")[2]: layer for layer in results.results}
        self.lead = next(self.model.points())
        self.decision = gate.decide(results)
        self.status, self.reasons = self.decision.status, " ".join(self.decision.reasons)

    def having(self, verdict):
        return [name for name, layer in self.layers.items() if layer.verdict == verdict]

    @property
    def blamed(self):
        return {name: self.layers[name].explanation for name in self.having("deviates")}

    @property
    def flaws(self):
        return {(name, flaw.name) for name, layer in self.layers.items() for flaw in layer.flaws}

    def sqnr(self, kind):
        pairs = ((name, layer.metrics.get(f"sqnr_{kind}")) for name, layer in self.layers.items())
        return {name: float(value) for name, value in pairs if value is not None}


def tampered(runtime, change):
    """`change` gets the name of each function that the adapter answers, its arguments, and the answer."""

    class Tampered(type(runtime)):
        def ask(self, function, path, **arguments):
            answer = super().ask(function, path, **arguments)
            change(function, arguments, answer)
            return answer

    return Tampered(**vars(runtime))


@pytest.fixture
def inspect(runtimes, folder, tmp_path):
    def run(model, target=None, original=None, runs=None, tamper=None, experiments=False, **flags):
        path, kind = folder / model, format_of(folder / model)
        [chosen] = targets_for(path, kind, [target] if target else [])
        [own] = runtimes_of(runtimes, path, kind, [chosen], tmp_path)
        if tamper:
            own = tampered(own, tamper)
        outline = own.read()
        samples = given_samples(runs, "given") if runs else random_samples(path, outline.inputs, 0)
        floating = original and runtimes_of(runtimes, folder / original, kind, [chosen], tmp_path)[0]
        inspection, layers = examine(
            own, outline, samples, floating, ["inspect"], lambda *_: None, experiments=experiments
        )
        return Inspected(
            assemble([replace(inspection, **flags)], layers, {chosen.name: runtimes.info(chosen.framework)})
        )

    return run


@pytest.fixture
def planted(folder, tmp_path):
    """A copy of chain.onnx in which functions have changed some constants."""

    def plant(changes):
        model = onnx.load(folder / "chain.onnx")
        stored = {tensor.name: tensor for tensor in model.graph.initializer}
        for name, change in changes.items():
            values = numpy_helper.to_array(stored[name])
            stored[name].CopyFrom(numpy_helper.from_array(np.asarray(change(values), values.dtype), name))
        onnx.save(model, tmp_path / "chain.onnx")
        return tmp_path / "chain.onnx"

    return plant
