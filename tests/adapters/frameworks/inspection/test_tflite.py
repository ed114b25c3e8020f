"""The bodies of a TFLite file, its 4-bit weights, and TFLite Micro."""

import re

import numpy as np
import pytest

CODES = np.random.default_rng(0).integers(-60, 60, (4, 32), np.int8)
TARGETS = ["litert/xnnpack", "litert/builtin", "tflite-micro"]


def starting_at(*counts):
    return [{"t0": np.int32([count]), "t1": CODES} for count in counts]


def taking(*branches):
    return [{"t0": np.array([branch == "then"]), "t1": CODES} for branch in branches]


@pytest.mark.parametrize("target", TARGETS)
def test_every_pass_of_a_loop_is_checked(inspect, target):
    sound, flawed = (inspect(model, target, runs=starting_at(0)) for model in ("loop.tflite", "loop-misscaled.tflite"))
    assert (sound.status, [layer.elements for layer in sound.model.checked]) == (0, [2 * CODES.size] * 3)
    assert (flawed.status, list(flawed.blamed)) == (1, ["subgraph 2/t9"])
    assert "bias-scale-ignored" in flawed.blamed["subgraph 2/t9"]


def test_a_loop_that_never_runs_is_unchecked_until_a_sample_runs_it(inspect):
    idle = inspect("loop.tflite", runs=starting_at(2))
    assert (idle.status, len(idle.having("not_run"))) == (2, 3)
    assert inspect("loop.tflite", runs=starting_at(2, 1)).status == 0


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("branch", ["then", "else"])
def test_both_branches_are_checked_whichever_is_taken(inspect, target, branch):
    sound, flawed = (inspect(model, target, runs=taking(branch)) for model in ("fork.tflite", "fork-misscaled.tflite"))
    assert (sound.status, len(sound.model.checked)) == (0, 6)
    assert (flawed.status, list(flawed.blamed)) == (1, ["subgraph 2/t6"])


def test_a_branch_that_cannot_run_and_is_not_taken_is_unchecked_in_the_words_of_the_runtime(inspect):
    found = inspect("fork-guarded.tflite", "litert/builtin", runs=taking("then"))
    assert (found.status, found.having("not_run")) == (2, [f"subgraph 2/t{n}" for n in (3, 6, 9)])
    assert "GATHER" in found.layers["subgraph 2/t3"].message


def test_an_exception_from_a_body_that_ran_in_place_is_an_error_with_its_text(inspect):
    found = inspect("fork-variable.tflite", "litert/builtin", runs=taking("else"), allow_unchecked=True)
    assert (found.status, len(found.having("error"))) == (2, 6)
    assert re.search("RuntimeError.*READ_VARIABLE", found.reasons)


def test_a_tensor_may_be_empty(inspect):
    found = inspect("empty.tflite", "litert/builtin")
    assert (found.status, len(found.model.checked)) == (0, 1)


@pytest.mark.parametrize("target", TARGETS)
def test_weights_of_4_bits(inspect, target):
    sound, flawed = inspect("int4.tflite", target), inspect("int4-misscaled.tflite", target)
    assert (sound.status, [layer.api.endswith("by int4") for layer in sound.model.checked]) == (0, [True] * 3)
    assert (flawed.status, list(flawed.blamed)) == (1, ["t3"])


def test_tflite_micro_is_held_to_the_file(inspect):
    def off_by_four(function, arguments, answer):
        for node in (node for node in getattr(answer, "nodes", []) if node.name == "t6"):
            node.checks[0].outputs["y"] = node.checks[0].outputs["y"] ^ np.int8(4) * (CODES == 7)

    sound = inspect("zoo.tflite", "tflite-micro", "zoo-float.tflite")
    assert (sound.status, sound.blamed, sound.having("not_run")) == (0, {}, ["t11"])
    assert inspect("chain.tflite", "tflite-micro", tamper=off_by_four).blamed == {"t6": []}
    assert "int32-accumulator-wraps" in inspect("wrapping.tflite", "tflite-micro").blamed["t6"]


@pytest.mark.parametrize("target", TARGETS[:2])
@pytest.mark.parametrize(("factor", "status"), [(1, 0), (1.005, 2), (1.5, 1)])
def test_only_a_known_rounding_of_its_input_clears_a_hybrid_layer(inspect, target, factor, status):
    """Some rounding of the input could move every output by 0.5%, and none by a half."""

    def scaled(function, arguments, answer):
        for node in getattr(answer, "nodes", [])[-1:]:
            node.formulas[0].y.values = node.formulas[0].y.values * np.float32(factor)

    assert inspect("hybrid.tflite", target, tamper=scaled).status == status
