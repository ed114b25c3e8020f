"""`qconform inspect` exits 0 only for a model that was checked in full and is right."""

import numpy as np
import onnx
import onnx.parser
import pytest

from qconform.inspection.runtime import RunFailed
from support import qconform

X = [{"x": np.linspace(-2, 2, 8, dtype=np.float32).reshape(1, 8)}]
GRIDS = "<float fine = {0.02}, float coarse = {0.5}, uint8 zero = {128}, bool yes = {1}, int64 once = {1}>"
ROUND_TRIP = "[in] q = QuantizeLinear(x, fine, zero)\n[out] d = DequantizeLinear(q, fine, zero)\n"
INNER = "[inner] p = QuantizeLinear(d, coarse, zero)\n[back] t = DequantizeLinear(p, coarse, zero)"
FORK = (
    f"[fork] y = If(yes) <then_branch = a () => (float[1, 8] t) {{ {INNER} }},"
    " else_branch = b () => (float[1, 8] e) { e = Sin(d) }>"
)


@pytest.fixture
def written(tmp_path):
    """An ONNX file that quantizes x, and goes on from the dequantized `d` with these nodes."""

    def write(nodes, name="model.onnx"):
        head = '<ir_version: 10, opset_import: ["" : 21]> model (float[1, 8] x) => (float[1, 8] y)'
        onnx.save(onnx.parser.parse_model(f"{head} {GRIDS} {{ {ROUND_TRIP} {nodes} }}"), tmp_path / name)
        return tmp_path / name

    return write


def test_a_fault_that_we_ship_as_known_fails_until_the_user_accepts_it(folder, tmp_path):
    def run(*flags):
        return qconform("inspect", folder / "wrapping.tflite", *flags, cwd=tmp_path)

    done = run()
    assert (done.returncode, "known of this runtime, and wrong all the same" in done.stdout) == (1, True)
    assert "First layer that deviates: t6" in done.stdout.splitlines()[1]
    assert qconform("draft-known", "qconform-results", "--out", "known.toml", cwd=tmp_path).returncode == 0
    assert [run("--known", "known.toml", *flags).returncode for flags in ([], ["--strict"])] == [0, 1]


def test_an_unchecked_layer_passes_only_by_the_flag(folder, tmp_path):
    model = folder / "uncovered.tflite"
    done = qconform("inspect", model, "--out", tmp_path)
    assert (done.returncode, "--allow-unchecked" in done.stdout + done.stderr) == (2, True)
    assert qconform("inspect", model, "--allow-unchecked", "--out", tmp_path).returncode == 0


def test_the_flag_excuses_no_fault_and_no_model_without_a_checked_layer(inspect):
    assert inspect("misscaled.tflite", allow_unchecked=True).status == 1
    assert inspect("chain-float.onnx", allow_unchecked=True).status == 2


def test_float_nodes_outside_the_quantized_regions_get_no_row(inspect, written):
    found = inspect(written("s = Sin(d) y = Cos(s)"), runs=X)
    assert (list(found.layers), found.model.inspection.float_nodes, found.status) == (["in", "out"], 2, 0)


@pytest.mark.parametrize(
    ("nodes", "layer"),
    [
        (FORK, "fork/then_branch/inner"),
        (
            "[again] y = Loop(once, yes, d) <body = a (int64 i, bool c, float[1, 8] v) => (bool k, float[1, 8] t)"
            f" {{ k = Identity(c) {INNER} }}>",
            "again/body/inner",
        ),
        (
            "[rows] y = Scan(d) <num_scan_inputs = 1, body = a (float[8] v) => (float[8] t)"
            f" {{ {INNER.replace('(d,', '(v,')} }}>",
            "rows/body/inner",
        ),
    ],
    ids=["If", "Loop", "Scan"],
)
def test_the_layers_in_a_body_are_checked(inspect, written, nodes, layer):
    found = inspect(written(nodes), "onnxruntime/unoptimized", runs=X)
    assert (layer in found.having("exact"), found.status) == (True, 0)


def test_every_signature_is_checked(inspect):
    found = inspect("signatures.tflite")
    assert (list(found.layers)[3:], found.status) == (["decode/t3", "decode/t6", "decode/t9"], 0)
    assert "6 of 6 layers (100%) and 100% of the quantized" in list(found.model.points())[-1].headline
    flawed = inspect("signatures-misscaled.tflite", allow_unchecked=True)
    assert (flawed.flaws, list(flawed.blamed)) == ({("decode/t6", "bias-scale")}, ["decode/t6"])


def test_torchscript_layers_that_no_sample_reaches_are_counted(inspect):
    positive, negative = ({"x": np.full((2, 6), value, np.float32)} for value in (1, -1))
    found = inspect("forked.pt", runs=[positive])
    assert (found.having("not_run"), found.status) == (["skipped", "aside"], 2)
    assert inspect("forked.pt", runs=[positive, negative]).having("not_run") == ["aside"]


@pytest.mark.parametrize("model", ["nan.onnx", "nan.tflite", "nan.pt"])
def test_nan_from_finite_inputs_fails(inspect, written, model):
    found = inspect(written("y = Sqrt(d)") if model.endswith(".onnx") else model, allow_unchecked=True)
    assert (found.blamed, found.status, "NaN" in found.reasons) == ({}, 1, True)


def test_a_bug_of_ours_is_an_error_that_no_flag_excuses(inspect):
    def bug(function, arguments, answer):
        for node in (node for node in getattr(answer, "nodes", []) if node.name == "t6"):
            with node.describing():
                raise KeyError("strides")

    found = inspect("wrapping.tflite", tamper=bug, allow_unchecked=True)
    assert (found.having("error"), found.status, "please report this bug" in found.reasons) == (["t6"], 2, True)


def in_bodies(change):
    """For `tamper`: a body is the model that is given `d`."""
    return lambda function, arguments, answer: "d" in arguments.get("feeds", ()) and change(arguments["feeds"], answer)


@pytest.mark.parametrize("error", [KeyError("strides"), RunFailed("no kernel")], ids=["ours", "the runtime's"])
def test_an_exception_from_a_body_is_an_error_with_its_text(inspect, written, error):
    def fail(feeds, answer):
        raise error

    found = inspect(written(FORK), "onnxruntime/unoptimized", runs=X, tamper=in_bodies(fail), allow_unchecked=True)
    assert (found.having("error"), found.status, str(error) in found.reasons) == (["fork"], 2, True)
    assert "fork/then_branch/inner" in found.having("not_run")


def test_a_body_that_cannot_be_checked_on_one_sample_is_not_cleared_by_another(inspect, written):
    def disturb(feeds, answer):
        answer.disturbance = "it changed" * bool(feeds["d"][0, 0] < 0)

    runs = [*X, {"x": -X[0]["x"]}]
    found = inspect(written(FORK), "onnxruntime/unoptimized", runs=runs, tamper=in_bodies(disturb))
    assert ("fork/then_branch/inner" in found.having("not_run"), found.status) == (True, 2)


def test_a_bug_in_the_search_for_a_cause_shows_and_clears_nothing(inspect, monkeypatch):
    monkeypatch.setattr("qconform.inspection.replay._judge", lambda *_: {}["strides"])
    found = inspect("chain.tflite", allow_unchecked=True)
    assert (len(found.having("error")), found.status, "KeyError" in found.reasons) == (3, 2, True)
