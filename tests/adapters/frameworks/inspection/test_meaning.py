"""An ONNX model is judged by what its file means, and its loss is blamed by experiment."""

import subprocess

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper, numpy_helper

from support import qconform

RANDOM = np.random.default_rng(0)
W = RANDOM.integers(-63, 64, (8, 8), np.int8)
X = RANDOM.normal(0, 2, (8, 8)).astype(np.float32)
GRIDS = {"s": np.float32(0.07), "z": np.uint8(128), "w": W, "ws": np.float32(0.03), "wz": np.int8(0)}


def round_trip(name, source, scale="s", zero_point="z"):
    grid = f"{scale}, {zero_point}"
    return f"[{name}_q] {name}_c = QuantizeLinear({source}, {grid})\n {name} = DequantizeLinear({name}_c, {grid})\n"


@pytest.fixture
def written(tmp_path):
    def write(nodes, inputs="float[8, 8] x", outputs="float[?, ?] y", name="model", opset=21, **stored):
        head = f'<ir_version: 11, opset_import: ["" : {opset}, "com.microsoft" : 1]> model ({inputs}) => ({outputs})'
        model = onnx.parser.parse_model(f"{head} {{ {nodes} }}")
        for key, values in (GRIDS | stored).items():
            is_tensor = isinstance(values, TensorProto)
            model.graph.initializer.append(values if is_tensor else numpy_helper.from_array(np.asarray(values), key))
        onnx.save(model, tmp_path / f"{name}.onnx")
        return tmp_path / f"{name}.onnx"

    return write


@pytest.fixture
def two_grids(written):
    nodes = round_trip("a", "x", "coarse") + round_trip("y", "a", "fine")
    return written(nodes, coarse=np.float32(1), fine=np.float32(1 / 16))


def test_merged_quantizers_are_blamed_on_the_pass(inspect, two_grids):
    found = inspect(two_grids, runs=[{"x": X}], experiments=True)
    layer = found.layers["y_q"]
    assert (found.blamed, found.status) == ({"y_q": ["optimizer-rewrite"]}, 1)
    assert layer.worst.expected == np.rint(X[tuple(layer.worst.index)])
    assert 'disabled_optimizers=["DoubleQDQPairsRemover"]' in layer.remedy
    assert inspect(two_grids, "onnxruntime/unoptimized", runs=[{"x": X}]).status == 0


def test_a_fusion_that_rounds_the_activations_gets_the_narrowest_setting(inspect, written):
    model = written(
        "f = DequantizeLinear<axis = 0, block_size = 32>(v, vs)\n[product] y = MatMul(x, f)",
        "float[1, 32] x",
        v=helper.make_tensor("v", TensorProto.INT4, [32, 2], [0, 0, *[7, -3] * 31]),
        vs=np.float32([[0.5, 0.25]]),
    )
    found = inspect(model, runs=[{"x": np.float32([[100, *[0.3] * 31]])}], experiments=True)
    layer = found.layers["product"]
    assert found.blamed == {"product": ["optimizer-rewrite"]}
    assert (layer.worst.expected, layer.worst.actual) == (pytest.approx(32.55), 0)
    assert "QDQSelectorActionTransformer" in layer.message
    assert "session.qdq_matmulnbits_accuracy_level" in layer.remedy


def test_float_weights_that_the_optimizer_quantizes(inspect):
    found = inspect("zoo-operators.onnx", experiments=True)
    assert found.blamed == {"up": ["optimizer-rewrite"]}
    assert "WeightBiasQuantization" in found.layers["up"].remedy


DYNAMIC = "q, qs, qz = DynamicQuantizeLinear(x)\n[layer] i = MatMulInteger(q, w, qz, wz)\n c = Cast<to = 1>(i)\n"
HALF = {"hs": np.float16(0.07), "vs": np.float16(0.03), "ys": np.float16(0.2)}
BLOCKS = {"p": RANDOM.integers(0, 256, (4, 1, 8), np.uint8), "ps": np.float32([0.1, 0.2, 0.3, 0.4])}
SOUND = {
    "scales in either order": (DYNAMIC + "m = Mul(ws, qs)\n y = Mul(m, c)", {}),
    "a factor on a Gemm": (
        round_trip("a", "x") + "f = DequantizeLinear(w, ws)\n[layer] g = Gemm<alpha = 0.3, beta = 2.0>(a, f, b)\n"
        + round_trip("y", "g"),
        {"b": X[0]},
    ),
    "float16 scales": (
        "h = Cast<to = 10>(x)\n" + round_trip("a", "h", "hs")
        + "f = DequantizeLinear(w, vs)\n[layer] g = MatMul(a, f)\n"
        + round_trip("b", "g", "ys") + "y = Cast<to = 1>(b)",
        HALF,
    ),
    "a division in float16": (
        "[layer] c = QuantizeLinear<precision = 10>(x, s, z)\n y = DequantizeLinear(c, s, z)",
        {"opset": 23, "s": np.float32(0.0123)},
    ),
    "4-bit blocks with int8 sums": (
        "r = Reshape(x, shape)\n[layer] y = com.microsoft.MatMulNBits<K = 16, N = 4, block_size = 16, "
        "accuracy_level = 4>(r, p, ps)",
        BLOCKS | {"shape": np.int64([4, 16])},
    ),
    "a table of codes": ("i = ArgMax<keepdims = 0>(x)\n[layer] r = Gather(w, i)\n y = DequantizeLinear(r, ws)", {}),
    "a norm": (round_trip("a", "x") + "[layer] n = LayerNormalization(a, b)\n" + round_trip("y", "n"), {"b": X[0]}),
    "attention": (
        "r = Reshape(x, shape)\n q, qs, qz = DynamicQuantizeLinear(r)\n"
        "[layer] a = com.microsoft.QAttention<num_heads = 2>(q, v, b, qs, ws, mask, qz, wz)\n y = Flatten(a)",
        {"shape": np.int64([2, 4, 8]), "v": np.tile(W // 8, 3), "b": X[:3].ravel() / 4}
        | {"mask": np.int32([[1, 1, 1, 0]] * 2)},
    ),
}  # fmt: skip


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_layer_is_cleared_and_would_not_be_if_it_were_wrong(inspect, written, kind):
    def reverse(function, arguments, sight):
        for name in {*arguments["wanted"]} & {*sight.values} - {"h", "i", "q", "a_c", "r" * ("table" not in kind)}:
            sight.values[name] = sight.values[name][::-1]

    nodes, stored = SOUND[kind]
    model = written(nodes, **stored)
    found = inspect(model, runs=[{"x": X}])
    assert (found.status, found.layers["layer"].is_compared, found.having("not_run")) == (0, True, [])
    assert "layer" in inspect(model, runs=[{"x": X}], tamper=reverse).blamed


def test_a_branch_that_is_not_taken_is_checked_too(inspect, written):
    def branch(name):
        return f"{name}_branch = g () => (float[8, 8] {name}_y) {{ {round_trip(f'{name}_y', 'x')} }}"

    model = written(f"[fork] y = If(yes)<{branch('then')}, {branch('else')}>", "float[8, 8] x, bool yes")
    found = inspect(model, runs=[{"x": X, "yes": np.array(True)}])
    assert ({"fork/then_branch/then_y_q", "fork/else_branch/else_y_q"} < set(found.layers), found.status) == (True, 0)


def test_a_mask_does_not_hide_the_layer_that_it_ruins(inspect, written):
    """The sum has one step for all of -3.4e38, so its SQNR is huge and every score is lost."""
    mask = np.float32([[0] * 6 + [-3.4e38] * 2])
    stored = {"mask": mask, "big": np.float32(3.4e38 / 255), "top": np.uint8(255), "one": np.float32(1 / 255)}
    model = written(
        round_trip("a", "x") + "[masked] m = Add(a, mask)\n" + round_trip("b", "m", "big", "top")
        + "[softmax] p = Softmax(b)\n" + round_trip("c", "p", "one", "none")
        + "f = DequantizeLinear(w, ws)\n[mix] o = MatMul(c, f)\n" + round_trip("y", "o", "ws"),
        **stored, none=np.uint8(0),
    )  # fmt: skip
    nodes = "[masked] m = Add(x, mask)\n[softmax] p = Softmax(m)\n[mix] y = MatMul(p, f)"
    original = written(nodes, name="float", mask=mask, f=W * np.float32(0.03))
    found = inspect(model, original=original, runs=[{"x": X}], experiments=True)
    [culprit] = (point for point in found.model.points() if point.headline.startswith("Most signal"))
    assert culprit.headline.startswith("Most signal is lost in masked: ")
    assert 'nodes_to_exclude=["masked"]' in culprit.details[0]
    assert found.sqnr("alone")["masked"] > 700
    assert float(found.layers["masked"].metrics["gain"]) > 20
    assert (found.model.inspection.output_sqnr["y"] < 5, found.model.inspection.top_class[1]) == (True, 8)


def test_the_gain_is_that_of_the_model_with_the_layer_in_float(inspect, written):
    """In operator form, where the next kernel takes only codes."""
    model = written(
        "c = QuantizeLinear(x, s, z)\n[first_quant] d = QLinearMatMul(c, s, z, w, ws, wz, coarse, z)\n"
        "e = Transpose(d)\n[second_quant] f = QLinearMatMul(e, coarse, z, w, ws, wz, fine, z)\n"
        "y = DequantizeLinear(f, fine, z)",
        coarse=np.float32(4), fine=np.float32(0.7),
    )  # fmt: skip
    w = W * np.float32(0.03)
    original = written("[first] d = MatMul(x, v)\n e = Transpose(d)\n[second] y = MatMul(e, v)", name="float", v=w)

    def rounded(values, step):
        return np.rint(values / step).clip(-128, 127) * step

    first = rounded(X, 0.07) @ w
    before, after = (np.sum((rounded(d.T @ w, 0.7) - (X @ w).T @ w) ** 2) for d in (rounded(first, 4), first))
    found = inspect(model, original=original, runs=[{"x": X}], experiments=True)
    assert found.layers["first_quant"].metrics["gain"] == pytest.approx(10 * np.log10(before / after), abs=0.05)
    assert found.layers["first_quant"].in_float_by.endswith('nodes_to_exclude=["first"]')


def test_two_targets_are_told_apart_and_the_provider_is_named(two_grids, tmp_path):
    flags = "--target", "onnxruntime", "--provider", "cpu", "--no-experiments"
    done = qconform("inspect", two_grids, *flags, cwd=tmp_path)
    assert "onnxruntime/optimized and onnxruntime/unoptimized first part at y_q" in done.stdout
    assert "ran on CPUExecutionProvider" in done.stdout
    done = qconform("inspect", two_grids, "--provider", "Abacus", cwd=tmp_path)
    assert (done.returncode, "this build has no Abacus; choose from" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("model", "target", "layer"),
    [
        ("zoo-operators.onnx", "onnxruntime", "up"),
        ("wrapping.tflite", "litert", "t6"),
        ("zoo-traced.pt", "torch/qnnpack", "mean"),
    ],
)
def test_a_layer_becomes_a_model_and_a_script(runtimes, folder, tmp_path, model, target, layer):
    done = qconform("repro", folder / model, "--layer", layer, "--target", target, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / model).with_stem("layer").stat().st_size < (folder / model).stat().st_size
    if target == "litert":
        python = runtimes.settings.locations[target].python
        ran = subprocess.run([python, tmp_path / "repro.py"], capture_output=True, text=True)
        assert (ran.returncode, "expected" in ran.stdout) == (1, True)
        done = qconform("repro", folder / model, "--layer", "t3", "--target", "litert/xnnpack")
        assert (done.returncode, "does not deviate" in done.stderr) == (2, True)
