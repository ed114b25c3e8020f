"""Where the reference follows a target's own report, it still holds that report to a finite interval."""

import numpy as np
import pytest

from faults.catalogue import preparing, workflows
from faults.judging import InProcess
from faults.plain import implementation
from qconform.reference.core.compare import Tolerance, misses
from qconform.reference.core.rules import Rules
from qconform.reference.models.description import nodes
from qconform.spec.loader import built_in_cases

CASES = {case.name: case for case in built_in_cases()}
F = np.float32


def run(case, *changes):
    prepared = CASES[case].with_inputs()
    return prepared, implementation(prepared.case.op.name, *changes)(**prepared.arguments)


def departing(prepared, outputs, *conventions):
    due = prepared.case.op.expect(prepared.arguments, Rules.named(*conventions), outputs)
    truth = prepared.case.op.expect(prepared.arguments, observed=outputs)
    return [
        name for name, values in outputs.items() if misses(due[name], values, Tolerance(), truth[name].unjudged).any()
    ]


@pytest.fixture(scope="module")
def lagging():
    return run("qat_training/regressor-mlp", workflows.SlowObservers)


def test_ranges_that_lag_are_named(lagging):
    result = InProcess(implementation("qat_training", workflows.SlowObservers)).judge(lagging[0], explain=True)
    assert (result.verdict, result.explanation) == ("convention", ["ranges-lag-behind-training"])


@pytest.mark.parametrize("times", [0.7, 1.3, 1e9, np.inf, np.nan])
def test_ranges_that_lag_explain_only_the_error_that_they_cause(lagging, times):
    prepared, outputs = lagging
    assert departing(prepared, outputs | {"error": outputs["error"] * times}, "ranges-lag-behind-training") == ["error"]


def test_ranges_that_keep_up_explain_no_error(lagging):
    prepared, outputs = run("qat_training/regressor-mlp")
    assert departing(prepared, outputs | {"error": lagging[1]["error"]}, "ranges-lag-behind-training") == ["error"]


@pytest.mark.parametrize("times", [1e-2, 1e3, np.inf, -1])
def test_the_first_grids_of_a_training_must_suit_their_data(times):
    prepared, outputs = run("qat_training/regressor-mlp")
    name = "first/hidden2.y_scale"
    assert name in departing(prepared, outputs | {name: outputs[name] * F(times)})


def learned():
    prepared = CASES["qat_training/regressor-mlp-lsq"].prepare()
    return prepared, {name: item.value for name, item in prepared.truth.items() if ".x_" not in name}


def test_a_huge_learned_step_does_not_widen_the_bound_of_the_losses():
    prepared, outputs = learned()
    outputs["first/out.y_scale"] = outputs["first/out.y_scale"] * F(1e9)
    assert "loss" in departing(prepared, outputs | {"loss": outputs["loss"] * F(100)})


@pytest.mark.parametrize(
    ("name", "value", "excused"),
    [
        ("hidden2.zeroed", 0.6, True),
        ("hidden2.zeroed", 1.0, False),
        *((n, 1e9, False) for n in ("error", "size_ratio")),
    ],
)
def test_a_ruined_warm_up_explains_only_the_weights_that_it_loses(name, value, excused):
    prepared, outputs = learned()
    for node in nodes(prepared.arguments["layers"], prepared.arguments["weights"]):
        w = np.float64(node.tensors["w"])
        first = (np.abs(w.mean(1)) + 3 * w.std(1, ddof=1)) / 255
        outputs[f"first/{node.name}.w_scale"] = F([first, *[first * 230] * 4])
    causes = "warm-up-blends-undivided-range", "initial-step-from-three-sigma"
    assert (name not in departing(prepared, outputs | {name: np.array(value)}, *causes)) == excused


def adding(times, zero_point=None):
    class Added(preparing.OutputQuantizedAtConversion):
        def added_grid(self, scale, own):
            return scale * F(times), own if zero_point is None else F(zero_point)

    return Added


def test_an_added_quantizer_that_suits_its_data_is_named():
    session = InProcess(implementation("qat_parity", adding(1)))
    result = session.judge(CASES["qat_parity/default-conv-bn-linear"].prepare(), explain=True)
    assert (result.verdict, result.explanation) == ("convention", ["conversion-adds-quantizers"])


@pytest.mark.parametrize("grid", [(1e9,), (1e3,), (3,), (0.3,), (1e-9,), (1, 0), (1, 255)])
def test_an_added_quantizer_that_does_not_suit_its_data_is_not_excused(grid):
    prepared, outputs = run("qat_parity/default-conv-bn-linear", adding(*grid))
    assert departing(prepared, outputs, "conversion-adds-quantizers") == ["int8/fc.y_scale"]


@pytest.mark.parametrize(("scale", "passes"), [(6 / 127, True), (1e9, False), (1e-3, False)])
def test_a_fixed_grid_must_suit_its_data(scale, passes):
    class Fixed(preparing.FixedGridForEveryActivation):
        def grid(self, place):
            return F(scale), F(128)

    assert (not departing(*run("qat_parity/default-conv-bn-linear", Fixed))) == passes


@pytest.mark.parametrize("route", ["torchscript", "tflite"])
@pytest.mark.parametrize("fault", [workflows.DeadBeforeAndAfter, workflows.NotANumberBeforeAndAfter])
def test_a_dead_model_does_not_pass_for_one_that_export_left_alone(route, fault):
    assert "before/y" in departing(*run(f"export/to-{route}-conv-bn-linear", fault))


@pytest.mark.parametrize("name", ["before/fc.y_scale", "before/fc.w_scale", "before/conv.w_scale"])
def test_a_huge_scale_does_not_widen_the_bound_of_an_export(name):
    prepared, outputs = run("export/to-tflite-conv-bn-linear")
    outputs = {key: values for key, values in outputs.items() if name == "before/fc.y_scale" or "fc.y_" not in key}
    assert departing(prepared, outputs | {name: outputs[name] * F(1e12), "y": outputs["y"] + F(50)})


@pytest.mark.parametrize(("step", "passes"), [(1e-8, True), (0.05, True), (1e9, False)])
def test_the_step_that_a_guard_takes_is_no_larger_than_those_at_hand(step, passes):
    prepared, outputs = run("lsq_training/update-past-zero")
    prepared = prepared.case.given(prepared.arguments | {name: prepared.arguments[name][:2] for name in ("x", "grad")})
    outputs = {name: values[:2] for name, values in outputs.items()} | {"scale": F([0.05, step])}
    assert ("scale" not in departing(prepared, outputs)) == passes


@pytest.mark.parametrize(("weight", "passes"), [(np.nan, True), (-1.27, True), (1e9, False)])
def test_a_weight_that_a_fault_makes_nan_can_get_any_code_but_no_other_value(weight, passes):
    given = {"x": [[[1]], [[2]]], "w": [[1]], "w_scale": 0.01}
    prepared = CASES["conv_bn/running-statistics"].given(given)
    rules = Rules.named("variance-of-one-value-is-nan")
    outputs = {name: item.value for name, item in prepared.case.op.expect(prepared.arguments, rules).items()}
    outputs["w_quantized"][1] = weight
    assert ("w_quantized" not in departing(prepared, outputs, "variance-of-one-value-is-nan")) == passes
