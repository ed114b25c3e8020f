"""`qconform inspect` on the real runtimes. The models have 7-bit weights, so that every CPU gives the same verdicts."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from qconform.base.errors import UserError
from qconform.inspection.runtime import RunFailed
from qconform.results.stored import read_results
from qconform.targets import host
from support import qconform

IMAGE = {"image": np.random.default_rng(0).normal(0, 3, (1, 3, 16, 16)).astype(np.float32)}
CHAIN = ["x_QuantizeLinear", "first", "second", "third", "third.relu.out_DequantizeLinear"]


@pytest.mark.parametrize(
    ("model", "target", "original", "islands"),
    [
        ("zoo-qdq.onnx", "onnxruntime/optimized", "zoo-float.onnx", []),
        ("zoo-qdq.onnx", "onnxruntime/unoptimized", "zoo-float.onnx", []),
        ("zoo-operators.onnx", "onnxruntime/unoptimized", "zoo-float.onnx", []),
        ("zoo-signed.onnx", "onnxruntime/optimized", "zoo-float.onnx", []),
        ("dynamic.onnx", "onnxruntime/optimized", "dynamic-float.onnx", []),
        ("dynamic.onnx", "onnxruntime/unoptimized", None, []),
        ("zoo.tflite", "litert/xnnpack", "zoo-float.tflite", ["t11"]),
        ("zoo.tflite", "litert/builtin", "zoo-float.tflite", ["t11"]),
        ("zoo.tflite", "litert/reference", None, ["t11"]),
        ("others.tflite", "litert/xnnpack", None, []),
        ("others.tflite", "litert/builtin", None, []),
        ("dynamic.tflite", "litert/xnnpack", None, []),
        ("zoo-traced.pt", "torch/fbgemm", "zoo-float.pt", ["sin"]),
        ("zoo-scripted.pt", "torch/x86", "zoo-float.pt", ["sin"]),
        ("functions.pt", "torch/fbgemm", None, []),
        ("table.pt", "torch/fbgemm", None, []),
        ("dynamic.pt", "torch/fbgemm", None, []),
    ],
)
def test_a_sound_model_has_no_layer_accused(inspect, model, target, original, islands):
    found = inspect(model, target, original, [IMAGE] if model.startswith("zoo") and model.endswith(".pt") else None)
    assert found.blamed == {}
    assert found.having("not_run") == islands
    assert [name for name, flaw in sorted(found.flaws) if flaw == "float-island"] == islands
    assert found.status == 0
    if original:  # a wrong original or layout would leave no signal
        paired = [name for name, layer in found.layers.items() if "quantize" not in layer.op]
        assert min(found.sqnr("alone")[name] for name in paired) > 8


def test_fused_kernels_are_inspected_under_the_names_and_in_the_order_of_the_file(inspect):
    fused, written = inspect("chain.onnx"), inspect("chain.onnx", "onnxruntime/unoptimized")
    assert list(fused.layers) == list(written.layers) == CHAIN
    assert [fused.layers["second"].kernel, written.layers["second"].kernel] == ["QLinearConv", "Conv"]
    assert "in float" in written.layers["second"].note


def test_nameless_nodes_and_external_weights(inspect, folder, tmp_path):
    model = onnx.load(folder / "chain.onnx")
    for node in model.graph.node:
        node.name = ""
    onnx.save(model, tmp_path / "bare.onnx", save_as_external_data=True, size_threshold=256)
    found = inspect(tmp_path / "bare.onnx")
    assert list(found.layers)[1:3] == ["first.relu.out", "second.relu.out"]
    assert len(found.model.checked) == 5


def test_what_xnnpack_declines_is_judged_as_the_builtin_kernel(inspect):
    layers = {layer.kernel: layer for layer in inspect("zoo.tflite").layers.values()}
    assert not layers["CONV_2D"].note
    assert "builtin" in layers["AVERAGE_POOL_2D"].note
    assert layers["AVERAGE_POOL_2D"].known


def test_a_wrong_bias_scale_is_blamed_on_its_layer_alone(inspect, planted):
    """The optimizer fuses a layer whose bias scale is off by less than 1%."""
    model = planted({"second.2_quantized_scale": lambda scale: scale * 1.008})
    found = inspect(model)
    assert list(found.blamed) == ["second"]
    assert "bias-scale-ignored" in found.blamed["second"]
    assert found.flaws == {("second", "bias-scale")}
    as_written = inspect(model, "onnxruntime/unoptimized")
    assert (as_written.blamed, as_written.flaws, as_written.status) == ({}, found.flaws, 1)


def test_a_bias_that_leaves_the_sum_no_room(inspect, planted):
    found = inspect(planted({"second.2_quantized": lambda bias: [1000 - 2**31, *bias[1:]]}))
    assert list(found.blamed) == ["second"]
    assert "int32-accumulator-wraps" in found.blamed["second"]
    assert found.flaws == {("second", "sum-can-overflow")}


def test_saturating_weights_are_flagged_on_every_cpu_and_blamed_without_vnni(inspect, planted):
    doubled = dict.fromkeys(["first.1_quantized", "first.2_quantized"], lambda codes: 2 * codes.clip(-63, 63))
    halved = dict.fromkeys(["first.1_scale", "first.2_quantized_scale"], lambda scale: scale / 2)
    bright = np.random.default_rng(0).uniform(0, 3, (1, 8, 8, 8)).astype(np.float32)
    found = inspect(planted(doubled | halved), runs=[{"x": bright}])
    assert found.flaws == {("first", "weights-can-saturate")}
    assert inspect(planted(doubled | halved), "onnxruntime/unoptimized", runs=[{"x": bright}]).flaws == set()
    sets = host.cpu()[1]
    if "avx2" in sets and not any("vnni" in name for name in sets):
        assert list(found.blamed) == ["first"]
    for name, causes in found.blamed.items():
        assert (name, "product-pairs-saturate" in causes) == ("first", True)


@pytest.mark.parametrize(
    ("model", "flaw", "cause"),
    [
        ("saturated.tflite", "bias-saturated", "int32-accumulator-wraps"),
        ("misscaled.tflite", "bias-scale", "bias-scale-ignored"),
    ],
)
def test_faults_planted_in_a_tflite_file(inspect, model, flaw, cause):
    found = inspect(model)
    assert found.flaws == {("t6", flaw)}
    assert list(found.blamed) == ["t6"]
    assert cause in found.blamed["t6"]
    assert found.status == 1


def test_a_runtime_that_refuses_a_flawed_file_is_quoted_with_the_flaw(inspect):
    with pytest.raises(UserError, match=r"(?s)litert/builtin cannot run it.*t6: the bias scale is 1000 times"):
        inspect("refused.tflite", "litert/builtin")


def test_faults_of_the_runtime_are_blamed_on_their_layers(inspect):
    """The first works in place without saying so, which hides it unless its input is saved beforehand."""
    found = inspect("zoo-scripted.pt", "torch/qnnpack", runs=[IMAGE])
    assert list(found.blamed) == ["clamp", "mean"]
    assert found.blamed["clamp"] == ["channels-last-read-as-contiguous"]
    assert "padding-always-counted" in found.blamed["mean"]
    assert {"stem.0", "twice", "#2/twice", "skip", "head"} < set(found.layers)


@pytest.mark.parametrize("target", ["onnxruntime/optimized", "onnxruntime/unoptimized"])
def test_one_wrong_code_in_one_sample_is_found(inspect, target):
    def flip(function, arguments, sight):
        if arguments["feeds"]["x"].any():
            kernel = next(
                k for k in sight.kernels if k.name in ("second", "second.relu.out_QuantizeLinear") and k.scale
            )
            sight.values[kernel.outputs[0]][0, 2, 2, 2] ^= 1

    runs = [{"x": np.full((1, 8, 8, 8), value, np.float32)} for value in (0, 1, 0)]
    found = inspect("chain.onnx", target, runs=runs, tamper=flip)
    assert next(iter(found.blamed.items())) == ("second", [])
    layer = found.layers["second"]
    assert (layer.mismatches, layer.elements, layer.worst.index, layer.known) == (1, 3 * 512, [0, 2, 2, 2], False)


def test_outputs_that_change_once_exposed_void_the_inspection(inspect, folder, tmp_path):
    model = onnx.load(folder / "chain.onnx")
    model.graph.node.append(helper.make_node("RandomUniformLike", ["x"], ["noise"]))
    model.graph.output.append(helper.make_tensor_value_info("noise", onnx.TensorProto.FLOAT, None))
    onnx.save(model, tmp_path / "noisy.onnx")
    feeds = {"x": np.ones((1, 8, 8, 8), np.float32)}
    found = inspect(tmp_path / "noisy.onnx", runs=[feeds])
    assert found.lead.headline.startswith("Exposing the tensors changed the run: output 1")
    assert "does not hold" in found.reasons


def test_sqnr_agrees_with_onnx_reference_and_blames_a_narrow_range_alone(inspect, planted, folder):
    x = np.random.default_rng(1).normal(size=(2, 8, 8, 8)).astype(np.float32)
    narrow = planted(
        {
            "second.relu.out_scale": lambda s: s / 8,
            "third.2_quantized_scale": lambda s: s / 8,
            "third.2_quantized": lambda bias: bias * 8,
        }
    )
    found = inspect(narrow, original="chain-float.onnx", runs=[{"x": x[:1]}, {"x": x[1:]}])
    exact, rounded = (
        ReferenceEvaluator(str(path)).run(None, {"x": x})[0] for path in (folder / "chain-float.onnx", narrow)
    )
    expected = 10 * np.log10(np.sum(exact**2) / np.sum((exact - rounded) ** 2))
    assert found.sqnr("accumulated")["third"] == pytest.approx(expected, abs=0.02)
    assert expected < 10
    assert [name for name, decibels in found.sqnr("alone").items() if decibels < 25] == ["second"]
    assert found.blamed == {}


@pytest.mark.parametrize("model", ["chain.onnx", "zoo.tflite", "zoo-traced.pt"])
def test_a_cut_off_or_corrupt_file_gets_one_short_message(inspect, folder, tmp_path, model):
    data = (folder / model).read_bytes()
    for damaged in (data[: len(data) // 2], data[:9], data[:8] + b"\xff" * 200 + data[208:]):
        (tmp_path / model).write_bytes(damaged)
        with pytest.raises(UserError, match=f"{model}: cannot be read as a whole") as caught:
            inspect(tmp_path / model)
        assert "\n" not in str(caught.value)
        assert len(str(caught.value)) < len(str(tmp_path)) + 250


def test_no_pickle_is_run(inspect, folder, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "sprung",)

    (tmp_path / "plain.pt").write_bytes(pickle.dumps(Trap()))
    with zipfile.ZipFile(folder / "zoo-traced.pt") as source, zipfile.ZipFile(tmp_path / "inside.pt", "w") as copy:
        for name in source.namelist():
            copy.writestr(name, pickle.dumps(Trap(), 2) if name.endswith("/data.pkl") else source.read(name))
    for model, message in (
        (tmp_path / "plain.pt", "is a pickle"),
        (tmp_path / "inside.pt", "cannot be read"),
        ("weights.pt", "torch.jit.save"),
    ):
        with pytest.raises(UserError, match=message):
            inspect(model)
    assert not (tmp_path / "sprung").exists()


def test_torchscript_says_what_it_expects(inspect):
    with pytest.raises(UserError, match="add --inputs"):
        inspect("zoo-scripted.pt")
    with pytest.raises(
        UserError,
        match=r"(?s)cannot run it: .*given image: float32 \[1, 4.*takes image: float32 \[1, 3, 16, 16\] \(as traced",
    ):
        inspect("zoo-traced.pt", runs=[{"image": np.zeros((1, 4, 16, 16), np.float32)}])


def test_models_that_were_mixed_up(inspect):
    assert "no layer could be checked" in inspect("chain-float.onnx").reasons
    with pytest.raises(UserError, match="is quantized itself"):
        inspect("chain.onnx", original="chain.onnx")
    with pytest.raises(UserError, match="has other inputs"):
        inspect("chain.onnx", original="zoo-float.onnx")


def test_the_command_and_its_report(planted, folder, tmp_path):
    model = planted({"second.2_quantized_scale": lambda scale: scale * 1.008})
    np.save(tmp_path / "x.npy", np.ones((3, 8, 8, 8), np.float32))
    arguments = "--inputs", "x.npy", "--float", "float.onnx", "--out", tmp_path / "out"
    shutil.copy(folder / "chain-float.onnx", tmp_path / "float.onnx")
    done = qconform("inspect", model.name, *arguments, cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    assert "\nFirst layer that deviates: second (QLinearConv" in done.stdout[: len(str(model)) + 150]
    assert "Checked 5 of 5 layers (100%) and 100% of the quantized multiply-adds" in done.stdout
    written = json.loads((tmp_path / "out" / "results.json").read_text())
    assert [result["case"] for result in written["results"]] == [f"chain/{name}" for name in CHAIN]

    again = qconform("report", tmp_path / "out", "--out", tmp_path / "merged")
    assert (again.returncode, again.stdout.splitlines()[:-1]) == (1, done.stdout.splitlines()[:-1])
    assert read_results(tmp_path / "merged") == read_results(tmp_path / "out")
    assert "First layer that deviates: second" in (tmp_path / "merged" / "summary.md").read_text()


def test_a_damaged_file_exits_2_and_writes_nothing(folder, tmp_path):
    (tmp_path / "cut.onnx").write_bytes((folder / "chain.onnx").read_bytes()[:999])
    done = qconform("inspect", "cut.onnx", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["cut.onnx"]


def test_a_likely_layer_that_cannot_be_put_back_to_float_is_named(inspect, monkeypatch):
    def refuse(*_):
        raise RunFailed("no kernel")

    monkeypatch.setattr("qconform.inspection.onnx_files.runtime.with_layer_in_float", refuse)
    found = inspect("chain.onnx", original="chain-float.onnx", experiments=True)
    assert "could not be tried: x_QuantizeLinear (no kernel), first (no kernel)" in found.model.inspection.experiments
