"""Whole models in the default run, on torch, Lightning and MegEngine."""

import pytest

from qconform.results.records import BROKE, SKIPPED
from support import one

PARITY, LIFECYCLE, REGRESSOR = (
    "qat_parity/default-conv-bn-linear",
    "qat_lifecycle/default-conv-bn-linear",
    "qat_training/regressor-mlp",
)


@pytest.mark.parametrize("op", ["qat_parity", "qat_lifecycle", "qat_training", "export"])
def test_each_op_is_judged_on_each_of_the_four_frameworks(suite, op):
    judged = {r.target.partition("/")[0] for r in suite.results if r.op == op and r.verdict not in SKIPPED + BROKE}
    assert judged >= {"torch", "paddle", "megengine", "tensorflow"}


def test_torch_trains_on_one_grid_and_converts_to_another(suite):
    result = one(suite, PARITY, "torch/fbgemm")
    assert {"reported-parameters-differ-from-forward", "reduced-range-not-enforced"} <= set(result.explanation)
    assert result.message.startswith("first departs at on/conv.w_scale")


def test_pt2e_is_judged_down_to_its_integer_kernels(suite):
    result = one(suite, PARITY, "torch/pt2e")
    assert {"reported-parameters-differ-from-forward", "shared-quantizer-observes-again"} <= set(result.explanation)
    assert not any(name.startswith("int8/") for name in result.unchecked)


def test_megengine_differs_by_conventions_alone(suite):
    result = one(suite, PARITY, "megengine")
    assert result.verdict == "convention"
    assert "symmetric-scale-over-half-the-steps" in result.explanation


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("torch/x86", "observes-in-evaluation-mode"),
        ("torch/pt2e", "observes-in-evaluation-mode"),
        ("megengine", "training-mode-enables-observer"),
        ("lightning", "first-validation-resets-switches"),
    ],
)
def test_each_lifecycle_gets_its_own_cause(suite, target, cause):
    result = one(suite, LIFECYCLE, target)
    assert (result.explanation, result.alternatives) == ([cause], [])


def test_a_trained_regressor_has_its_figures_and_its_curve(suite):
    result = one(suite, REGRESSOR, "megengine")
    assert result.verdict == "close"
    assert result.metrics["size_ratio"] < 0.65
    assert result.metrics["error"] < 1.5 * result.metrics["float_error"]
    assert [list(plot.series) for plot in result.plots] == [["expected", "actual"]]


@pytest.mark.parametrize(("route", "target"), [("torchscript", "torch/qnnpack"), ("dump", "megengine")])
def test_a_fresh_process_gives_the_same_outputs(suite, route, target):
    assert one(suite, f"export/to-{route}-conv-bn-linear", target).verdict == "exact"
