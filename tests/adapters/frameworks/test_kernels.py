"""The weighted kernels of the real frameworks. Everything here holds with and without VNNI."""

import dataclasses

import numpy as np
import pytest

from qconform.judge.search import Observation, names
from qconform.spec.loader import built_in_cases
from qconform.targets import host
from qconform.targets.manifest import select_targets
from support import causes, has_vnni, one

OPS = ("qlinear", "qconv2d", "qconv_transpose2d", "qbatch_matmul")
TARGETS = select_targets(["torch/x86", "torch/fbgemm", "torch/onednn", "torch/qnnpack", "megengine", "litert"])
TARGETS += select_targets(["tensorflow/eager", "tensorflow/xla", "onnxruntime"])
#: With AMX, oneDNN gives some shapes to a kernel that applies the two scales at once.
IN_TURN, HAS_AMX = "input-scale-then-weight-scale", "amx_int8" in host.cpu()[1]


@pytest.fixture(scope="module")
def results(suite):
    return [result for result in suite.results if result.op in OPS]


def test_every_target_answers_and_nothing_is_new(results):
    assert {result.target for result in results if result.verdict == "exact"} >= {target.name for target in TARGETS}
    settled = ("exact", "unsupported")
    assert not [(r.case, r.target) for r in results if r.verdict not in settled and not r.known]


@pytest.mark.parametrize("target", ["torch/x86", "torch/fbgemm", "torch/onednn"])
def test_pairs_saturate_without_vnni(suite, target):
    result = one(suite, "kernels/largest-operands", target)
    if has_vnni(suite, target):
        assert result.verdict == "exact"
    else:
        assert (result.verdict, result.explanation, result.worst.actual) == ("deviates", ["product-pairs-saturate"], 64)
    assert one(suite, "kernels/largest-operands-apart", target).verdict == "exact"
    assert one(suite, "kernels/largest-operands", "torch/qnnpack").verdict == "exact"


def test_fbgemms_depthwise_kernel_saturates_with_vnni_too(suite):
    assert one(suite, "kernels/largest-depthwise", "torch/fbgemm").explanation == ["product-pairs-saturate"]


@pytest.mark.parametrize("op", ["qlinear", "qconv2d", "qconv_transpose2d"])
def test_onednn_applies_the_scales_in_turn_with_vnni(suite, op):
    found = causes(suite, op, "torch/onednn")
    assert "scales-inverted-twice" in found
    assert (IN_TURN in found) == (has_vnni(suite, "torch/onednn") and not (op == "qconv_transpose2d" and HAS_AMX))


def test_three_resolvers_give_three_answers(suite):
    reference, builtin, xnnpack = (
        one(suite, "kernels/three-resolvers", f"litert/{name}") for name in ("reference", "builtin", "xnnpack")
    )
    assert (reference.mismatches, reference.worst.index, reference.worst.actual) == (1, [0, 0], -1)
    assert (builtin.mismatches, builtin.worst.index, builtin.worst.actual) == (1, [1, 0], 1)
    assert xnnpack.verdict == "exact"
    twice = one(suite, "kernels/rounded-twice", "litert/reference")
    assert (twice.verdict, twice.worst.actual) == ("convention", 1)
    assert "fixed-point-rounded-twice" in twice.explanation


@pytest.mark.parametrize(
    ("target", "op", "cause"),
    [
        ("torch/onednn", "qconv_transpose2d", "weight-channels-scrambled"),
        ("torch/qnnpack", "qlinear", "integer-bias"),
        ("megengine", "qconv_transpose2d", "output-padding-needs-height"),
        ("megengine", "qbatch_matmul", "relu-dropped"),
        ("megengine", "qbatch_matmul", "bias-along-rows"),
        ("tensorflow/eager", "qlinear", "matrix-sums-in-float32"),
        ("litert/builtin", "qconv2d", "channel-tail-of-8-ties-away"),
    ],
)
def test_causes_are_found(suite, target, op, cause):
    assert cause in causes(suite, op, target)


def test_a_float_fallback_is_named_or_is_no_match(whole_suite):
    result = one(whole_suite, "kernels/matmul-ties-int8-quarter", "torch/x86")
    assert result.api.endswith("in float32")
    assert "dequantized-product-in-float32" in result.explanation
    assert one(whole_suite, "kernels/transposed-plain-uint8", "onnxruntime/optimized").verdict == "unsupported"


@pytest.mark.parametrize("case", ["kernels/matmul-per-column", "symmetric_kernels/conv-per-channel"])
def test_what_xla_fails_to_compile_is_an_error(suite, case):
    result = one(suite, case, "tensorflow/xla")
    assert (result.verdict, result.known) == ("error", True)
    assert one(suite, case, "tensorflow/eager").verdict in ("exact", "convention")


def is_generated(case):
    """A probe that spells its operands out has no other sizes."""
    return isinstance(case.inputs.get("a", case.inputs.get("x")), dict)


def fresh(case, random):
    """A probe with other sizes and another output scale, which no dialect has seen."""
    inputs, params = dict(case.inputs), dict(case.params)
    name = "a" if "a" in inputs else "x"
    shape = list(inputs[name]["shape"])
    for axis in (0, 2, 3) if len(shape) == 4 else (-2,):
        shape[axis] += int(random.integers(1, 3 if axis == 0 else 9))
    inputs[name] = {**inputs[name], "shape": shape}
    params["y_scale"] *= float(random.choice([1, 3, 5]))
    return dataclasses.replace(case, inputs=inputs, params=params).prepare(seed=int(random.integers(1, 1000)))


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_the_dialect_predicts_fresh_cases(session, results, thorough, target):
    if target.name == "tensorflow/xla" and not thorough:
        pytest.skip("needs --thorough; XLA compiles every probe")
    known_errors = {r.case for r in results if r.target == target.name and r.verdict == "error" and r.known}
    random, wrong, differing = np.random.default_rng(7), [], 0
    for case in built_in_cases():
        if case.probe and case.op.name in OPS and is_generated(case) and case.name not in known_errors:
            prepared = fresh(case, random)
            reply = session.execute(prepared, target)
            assert reply.status in ("ok", "unsupported"), reply.message
            if reply.status == "ok":
                observation = Observation(prepared, reply.outputs)
                dialect = session.dialect(target, case.op.name, reply.api).choices[0]
                differing += observation.trial(frozenset())[0] > 0
                at_once = frozenset(item for item in dialect if not (HAS_AMX and item.name == IN_TURN))
                if missed := min(observation.trial(choice)[0] for choice in (dialect, at_once)):
                    wrong.append((case.id, missed, names(dialect)))
    assert not wrong
    assert differing >= 10, "the ground truth alone would have predicted these"
