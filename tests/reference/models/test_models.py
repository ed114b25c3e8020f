"""The ops on whole models pass a right implementation, and blame a planted fault on its own stage and layer."""

from dataclasses import replace

import numpy as np
import pytest

from faults.catalogue import preparing, workflows
from faults.plain import implementation
from qconform import reference
from qconform.reference.core.arguments import InvalidArgument
from qconform.reference.core.compare import Tolerance, misses
from qconform.reference.core.rules import Rules
from qconform.reference.models.descent import Descent, loss_and_gradient, unquantized
from qconform.reference.models.description import completed, nodes
from qconform.reference.models.runs import Plan, own_run
from qconform.spec.loader import built_in_cases

CASES = {case.name: case for case in built_in_cases() if case.op.staged}


def departing(prepared, outputs, *conventions):
    truth = prepared.case.op.expect(prepared.arguments, Rules.named(*conventions), observed=outputs)
    judged = (name for name in truth if name in outputs)
    return [name for name in judged if misses(truth[name], outputs[name], Tolerance(), truth[name].unjudged).any()]


def through(prepared, *changes):
    return implementation(prepared.case.op.name, *changes)(**prepared.arguments)


class TiesAway:
    def round(self, steps):
        return np.trunc(steps + np.copysign(np.float32(0.5), steps))


@pytest.mark.parametrize("model", ["conv-bn-linear", "conv-relu", "conv-bn-groups4-bias", "mlp", "mobilenet"])
def test_a_float32_implementation_passes_every_stage(model):
    for seed in range(4):
        prepared = CASES[f"qat_parity/default-{model}"].with_inputs(seed)
        assert departing(prepared, through(prepared, TiesAway)) == []


class WeightScalesStretched:
    def converted_weights(self, layer):
        self.state["weight_scales"][f"{layer.name}.w"] *= np.float32(127 / 127.3 if layer.batch_norm else 1)
        return super().converted_weights(layer)


class NoReluAfterConversion:
    def requantized(self, layer, real, scale, zero_point):
        return self.codes(real, scale, zero_point, 0, 255)


@pytest.mark.parametrize(
    ("fault", "blamed"),
    [
        (WeightScalesStretched, ["int8/conv.w_scale"]),
        (preparing.ConvertedBiasNotFolded, ["int8/conv.bias"]),
        (preparing.ConvertedBiasInWeightSteps, ["int8/conv.bias", "int8/fc.bias"]),
        (NoReluAfterConversion, []),
        (preparing.LinearLayersLeftInFloat, ["int8/fc.integer"]),
        (preparing.ConvertedFlattenIsChannelsLast, ["int8/flatten.y"]),
        (preparing.ModelKeepsBiasedVariance, [f"{stage}/conv.running_var" for stage in ("float", "off", "on")]),
    ],
)
def test_a_fault_is_blamed_on_its_own_tensor_alone(fault, blamed):
    """A ReLU before an unsigned quantizer changes nothing, and so dropping it is no fault."""
    prepared = CASES["qat_parity/default-conv-bn-linear"].with_inputs()
    assert departing(prepared, through(prepared, fault)) == blamed


class NoQuantizerAfterConv:
    def quantizes(self, place):
        return super().quantizes(place) and place != "conv.y"


@pytest.mark.parametrize(
    ("fault", "first"),
    [(NoQuantizerAfterConv, "on/fc.y_scale"), (preparing.ObserverSeesLastBatchToo, "on/input.y_scale")],
)
def test_the_first_departure_is_where_the_fault_first_shows(fault, first):
    prepared = CASES["qat_parity/default-conv-bn-linear"].with_inputs()
    prepared = prepared.case.given(prepared.arguments | {"converted": False})
    assert departing(prepared, through(prepared, fault))[0] == first


class FlattenSharesQuantizer:
    def flattened(self, layer, x):
        ranges = self.state["ranges"]
        if self.stage != "on":
            return super().flattened(layer, x)
        ranges["flatten.y"] = ranges["conv.y"]
        y = self.activation("flatten.y", super().flattened(layer, x))
        ranges["conv.y"] = ranges["flatten.y"]
        return y


def test_a_quantizer_that_serves_two_places_is_told_from_two_quantizers():
    prepared = CASES["qat_parity/default-conv-bn-linear"].with_inputs()
    outputs = through(prepared, FlattenSharesQuantizer)
    assert departing(prepared, outputs)[0] == "on/conv.y_scale"
    assert departing(prepared, outputs, "shared-quantizer-observes-again") == []


def test_an_unconverted_case_owes_no_integer_stage_and_still_finds_earlier_faults():
    prepared = CASES["qat_parity/unconverted-residual"].with_inputs()
    outputs = through(prepared, preparing.MomentumOnNewRange)
    due = prepared.case.op.expect(prepared.arguments, observed=outputs)
    assert {name.partition("/")[0] for name in due} == {"float", "off", "on"}
    assert departing(prepared, outputs)[0] == "on/input.y_scale"


def test_a_float_model_does_not_pass_for_a_quantized_one():
    prepared = CASES["qat_parity/default-conv-bn-linear"].with_inputs()
    floats = {name.removeprefix("float"): values for name, values in through(prepared).items() if "float/" in name}
    outputs = {stage + name: values for stage in ("float", "off", "on") for name, values in floats.items()}
    outputs |= {f"int8{name}": values[-1:] for name, values in floats.items() if name.endswith(".y")}
    outputs |= {"on/conv.quantized": np.array(1), "on/fc.quantized": np.array(1)}
    assert {"on/conv.y", "on/fc.y", "int8/conv.y", "int8/fc.y"} <= set(departing(prepared, outputs))


def exported(route, *changes):
    prepared = CASES[f"export/to-{route}-conv-bn-linear"].with_inputs()
    return prepared, through(prepared, *changes)


@pytest.mark.parametrize("route", ["torchscript", "tflite"])
def test_export_must_keep_the_outputs(route):
    assert departing(*exported(route)) == []
    assert departing(*exported(route, workflows.FileLacksBiases)) == ["y"]
    assert departing(*exported(route, workflows.WeightScalesSavedInHalfPrecision)) == ["y"]
    assert departing(*exported(route, preparing.LastWeightsNotQuantized))[0] == "before/fc.quantized"


def test_only_a_convolution_without_an_output_quantizer_is_spared_saturation():
    prepared = CASES["export/to-onnx-optimized-conv-relu"].with_inputs()
    whole = {name: values for name, values in through(prepared).items() if name not in ("before/y", "y")}
    open_ended = {name: values for name, values in whole.items() if "second.y" not in name}
    saturated = ("product-pairs-saturate",)
    spared = (*saturated, "unquantized-output-summed-in-float")

    def y(outputs, conventions):
        return prepared.case.op.expect(prepared.arguments, Rules.named(*conventions), observed=outputs)["y"].value

    assert np.array_equal(y(whole, spared), y(whole, saturated))
    assert np.abs(y(open_ended, spared) - y(open_ended, saturated)).max() > 0.1
    assert np.abs(y(open_ended, spared) - y(open_ended, ())).max() > 0.1  # the first layer still saturates


def test_the_bound_of_an_export_leaves_most_outputs_no_step_of_slack():
    prepared, outputs = exported("tflite")
    bound = prepared.case.op.expect(prepared.arguments, observed=outputs)["y"].radius
    assert np.mean(bound < outputs["before/fc.y_scale"] / 2) > 0.8


@pytest.mark.parametrize("model", ["lenet", "mobilenet"])
@pytest.mark.parametrize("folded", [False, True])
def test_the_gradients_are_those_of_finite_differences(model, folded):
    arguments = CASES[f"qat_parity/default-{model}"].with_inputs().arguments
    x, layers = arguments["x"][0], arguments["layers"]
    descent = Descent(nodes(layers, arguments["weights"]), unquantized, folded, rate=0.0, momentum=0.0)
    labels = np.random.default_rng(0).normal(size=(len(x), *layers[-1]["shape"]))
    descent.update(x, labels, "mse")
    assert set(descent.gradients) == {name for name in descent.tensors if "running" not in name}
    for name, gradient in descent.gradients.items():
        start, direction = descent.tensors[name], np.random.default_rng(1).normal(size=descent.tensors[name].shape)
        losses = []
        for sign in (1, -1, 0):
            descent.tensors[name] = start + sign * 1e-7 * direction
            losses.append(loss_and_gradient("mse", descent.forward(x, True)[0], labels)[0])
        assert (losses[0] - losses[1]) / 2e-7 == pytest.approx(np.sum(gradient * direction), rel=1e-4, abs=1e-7), name


@pytest.fixture(scope="module")
def regressor():
    return CASES["qat_training/regressor-mlp"].prepare()


def trained(prepared, **changes):
    """The reference's own outputs, from a run with these changes, as if a target had given them."""
    outputs = reference.qat_training(**prepared.arguments | changes)
    return {name: values for name, values in outputs.items() if ".x_" not in name}


def test_training_as_the_reference_does_passes(regressor):
    assert departing(regressor, trained(regressor)) == []


@pytest.mark.parametrize("changes", [{"sgd_momentum": 0.0}, {"learning_rate": 0.015}])
def test_another_optimizer_shows_in_the_first_losses(regressor, changes):
    assert "loss" in departing(regressor, trained(regressor, **changes))


@pytest.mark.parametrize(
    ("name", "value"),
    [("error", 1.0), ("float_error", 1.0), ("size_ratio", 0.66), ("hidden2.zeroed", 0.26), ("steps_positive", 0)],
)
def test_a_missed_goal_deviates(regressor, name, value):
    assert name in departing(regressor, trained(regressor) | {name: np.array(value)})


def test_training_without_quantizers_deviates(regressor):
    outputs = {name: values for name, values in trained(regressor).items() if "_sc" not in name}
    assert "first/hidden1.quantized" in departing(regressor, outputs)


@pytest.mark.parametrize(("accuracy", "passes"), [(0.899, False), (0.901, True), (1.0, True)])
def test_a_classifier_must_reach_its_accuracy(accuracy, passes):
    x = np.random.default_rng(0).uniform(-1, 1, (64, 2))
    given = {"x": x, "labels": x[:, 0] > 0, "test_x": x, "test_labels": x[:, 0] > 0, "weights": [-1, 0.1, 1, 0.2]}
    given = {name: np.asarray(values, np.float32) for name, values in given.items()}
    layers = [{"name": "fc", "type": "linear", "outputs": 2, "bias": False}]
    params = {"layers": layers, "loss": "cross_entropy", "epochs": 2, "batch": 16, "learning_rate": 0.1}
    prepared = CASES["qat_training/regressor-mlp"].given(given | params)
    assert departing(prepared, trained(prepared) | {"accuracy": np.array(accuracy)}) == ["accuracy"] * (not passes)


@pytest.mark.parametrize("method", ["ema", "lsq"])
def test_the_reference_learns_with_either_method(regressor, method):
    given = regressor.arguments
    data = (given[name] for name in ("layers", "weights", "x", "labels", "test_x", "test_labels"))
    plan = Plan(*data, "mse", 4, 32, 0.03, 0.9)
    assert (
        own_run(plan, method).score
        < 1.5 * own_run(plan, None).score
        < 0.5 * own_run(replace(plan, rate=1e-9), None).score
    )


def test_the_lifecycle_wants_each_batch_wider_than_the_last():
    fc = {"name": "fc", "type": "linear", "outputs": 1, "bias": False}
    with pytest.raises(InvalidArgument, match="growing"):
        reference.qat_lifecycle(np.ones((6, 1, 1)), [1], layers=[fc], epochs=1)


@pytest.mark.parametrize(
    ("layer", "problem"),
    [
        ({"type": "cnv"}, "'cnv' is not known"),
        ({"type": "conv", "outputs": 4}, "kernel: is missing"),
        ({"type": "conv", "outputs": 4, "kernel": 9}, "larger than"),
        ({"type": "conv", "outputs": 4, "kernel": 1, "groups": 3}, "does not divide"),
        ({"type": "conv", "outputs": 4, "kernel": 1, "rleu": True}, "rleu: is no key"),
        ({"type": "conv", "outputs": 0, "kernel": 1}, "too small"),
        ({"type": "conv", "outputs": 1.5, "kernel": 1}, "not usable"),
        ({"type": "conv", "outputs": 2**25, "kernel": 1}, "past"),
        ({"type": "linear", "outputs": 4}, "rank 1"),
        ({"type": "add", "skip": "later"}, "use one of input"),
        ({"type": "flatten", "name": "input"}, "is taken"),
        ({"type": "flatten"}, "no weights"),
    ],
)
def test_a_bad_layer_is_refused_with_the_next_step(layer, problem):
    with pytest.raises(InvalidArgument, match=problem):
        completed([{"name": "mine", **layer}], (4, 5, 5))
