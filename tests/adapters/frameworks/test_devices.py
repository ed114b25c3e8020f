"""The adapters' evidence of where they ran. The GPUs are fakes around the real frameworks, and show the logic only."""

from pathlib import Path

import pytest

from qconform.results.known import Known
from qconform.results.records import DIFFERED, PASSED
from qconform.run.executor import Settings
from qconform.run.session import Session
from qconform.spec.loader import built_in_cases
from qconform.targets.manifest import select_targets

TRAINED = ["float", "off", "on"]
PARITY, LIFECYCLE = "qat_parity/default-conv-bn-linear", "qat_lifecycle/default-conv-bn-linear"
#: By target: the stages of a case that runs on a GPU, or None for one that is unsupported there.
STAGES = {
    "torch/x86": {
        "quantize/ties": ["op"],
        "sync/worked": ["rank 0", "rank 1"],
        PARITY: TRAINED,
        LIFECYCLE: ["op"],
        "qat_training/regressor-mlp": ["op"],
        "export/unconverted-torchscript-traced-plain-conv-relu": ["before", "loaded"],
        "export/unconverted-onnx-plain-conv-relu": None,
        "export/to-torchscript-conv-bn-linear": None,
        "qat_lifecycle/refuses-conv-bn-linear-fuse": None,
        "kernels/largest-operands": None,
    },
    "tensorflow/eager": {
        "fake_quantize/ties": ["op"],
        "observers/minmax-worked": ["op"],
        "passive/worked": ["op"],
        "conv_bn/running-statistics": ["op"],
        PARITY: TRAINED,
        LIFECYCLE: ["op"],
        "export/to-saved-model-conv-bn-linear": ["before", "loaded"],
        "export/to-tflite-conv-bn-linear": None,
        "quantize/ties": None,
    },
    "paddle/qat": {
        "fake_quantize/ties": ["op"],
        PARITY: TRAINED,
        LIFECYCLE: ["op"],
        "export/to-paddle-inference-conv-bn-linear": ["before", "loaded"],
        "qat_lifecycle/refuses-conv-bn-linear-fuse": None,
    },
    "paddle/ptq": {"quantize/ties": ["op"], "histogram/of-nan-percentile": None},
    "megengine": {
        "fake_quantize/ties": ["op"],
        PARITY: [*TRAINED, "int8"],
        "export/to-dump-conv-bn-linear": ["before", "loaded"],
    },
    "onnxruntime/optimized": {"quantize/ties": ["op"], "kernels/largest-operands": None},
}


@pytest.fixture
def pretend(locations, monkeypatch):
    """Run cases under `--device cuda`. The keywords are the fake's variables."""
    session = Session(Settings(locations, "cuda"), Known())
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("fake_gpu")))

    def run(name, case, **variables):
        for variable, value in variables.items():
            monkeypatch.setenv(f"FAKE_GPU_{variable.upper()}", value)
        [target], [found] = select_targets([name]), (each for each in built_in_cases() if each.name == case)
        prepared = session.prepare(found)
        return session.assess(prepared, target, session.execute(prepared, target), explain=False)

    run.session = session
    yield run
    session.close()


def test_on_the_cpu_every_computed_result_names_its_device(suite):
    judged = [result for result in suite.results if result.verdict in (*PASSED, *DIFFERED)]
    assert {device for result in judged for device in result.devices.values()} == {"cpu"}
    silent = (r for r in judged if not r.devices and not r.params.get("mistake"))
    # A converter, and quantizers in NumPy or C, have no device to name.
    others = {(result.op, result.target) for result in silent if result.framework not in ("gguf", "ggml")}
    assert others <= {("fold_bn", "tensorflow/eager"), ("block_quantize", "onnxruntime/unoptimized")}


@pytest.mark.parametrize("target", STAGES)
def test_each_stage_is_on_the_gpu_or_is_left_out_with_a_reason(pretend, target):
    for case, stages in STAGES[target].items():
        result = pretend(target, case)
        assert result.verdict in ((*PASSED, *DIFFERED) if stages else ["unsupported"]), (case, result.message)
        assert result.devices == dict.fromkeys(stages or [], "cuda"), case
        if stages == TRAINED:
            assert "CPU" in result.unchecked["int8/conv.y"]
        if case == LIFECYCLE:
            assert "CPU" in result.unchecked["integer_layers"]
    assert pretend.session.info(select_targets([target])[0].framework).gpu == "Pretend GPU"


@pytest.mark.parametrize("target", ["torch/x86", "tensorflow/eager", "paddle/qat", "megengine"])
def test_an_op_that_falls_back_to_the_cpu_is_an_error(pretend, target):
    result = pretend(target, "fake_quantize/ties", falls_back="first")
    assert (result.verdict, result.devices) == ("error", {"op": "cpu"})


@pytest.mark.parametrize(
    ("target", "case", "said"),
    [
        ("torch/x86", "sync/worked", "but rank 0 ran on cpu, rank 1 ran on cpu"),
        ("paddle/qat", "export/to-paddle-inference-conv-bn-linear", "but loaded ran on cpu"),
        ("megengine", "export/to-dump-conv-bn-linear", "but loaded ran on cpu"),
    ],
)
def test_so_is_a_loader_or_a_rank_that_falls_back(pretend, target, case, said):
    result = pretend(target, case, falls_back="further")
    assert (result.verdict, result.message.endswith(said)) == ("error", True), result.message


def test_a_session_that_falls_back_finds_no_gpu(pretend):
    result = pretend("onnxruntime/optimized", "quantize/ties", falls_back="first")
    assert (result.verdict, "no usable CUDA device" in result.message) == ("not_run", True)


@pytest.mark.parametrize(
    ("target", "capability", "runs"),
    [("megengine", "90", False), ("torch/x86", "70", False), ("torch/x86", "89", True), ("torch/x86", "130", True)],
)
def test_a_gpu_that_the_build_has_no_kernels_for_is_not_run(pretend, target, capability, runs):
    result = pretend(target, "fake_quantize/ties", capability=capability)
    assert (result.verdict == "not_run") != runs
    assert runs or f"none for the Pretend GPU (sm_{capability})" in result.message
