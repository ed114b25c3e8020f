"""The built-in specs on the real frameworks."""

import re
from collections import defaultdict

import pytest

from first_sight import IS_OTHER_CPU, is_first_sight
from qconform.reference.core.registry import OPS
from qconform.report.wording import describe
from qconform.results.records import DIFFERED, NOTHING_TO_JUDGE, SKIPPED
from qconform.results.stored import read_results
from support import frameworks_here, one, qconform

TRAINING_FRAMEWORKS = {"torch", "paddle", "megengine", "tensorflow"}
UNEXPLAINED = {
    *((f"fake_quantize/scalar-{grid}", "megengine") for grid in ("int8", "narrow", "uint8-odd-zero-point")),
    *(("kernels/transposed-doubling", f"torch/{engine}") for engine in ("fbgemm", "x86")),
}


@pytest.mark.parametrize("op", sorted(OPS))
def test_nothing_is_outside_the_known_deviations(suite, op):
    new = [describe(result, suite) for result in suite.results if result.op == op and result.is_new]
    assert not new, "\n".join(new[:20])


@pytest.mark.skipif(not IS_OTHER_CPU, reason="every result of this kind of CPU is held strictly")
def test_kernels_that_no_run_has_shown_are_explained_as_an_unknown_engine_is(whole_suite):
    findings = [result for result in whole_suite.results if result.is_finding and is_first_sight(result)]
    assert sum(result.known or bool(result.explanation) for result in findings) >= 0.8 * len(findings)
    if new := [describe(result, whole_suite) for result in findings if result.is_new]:
        pytest.xfail("\n".join([f"{len(new)} findings are still to be recorded for this kind of CPU:", *new[:20]]))


def test_every_op_ran(whole_suite):
    assert whole_suite.complete
    assert {result.op for result in whole_suite.results if result.verdict not in SKIPPED} >= set(OPS)


def test_every_target_ran_at_its_tested_version(whole_suite):
    ran = {result.target for result in whole_suite.results if result.verdict not in SKIPPED}
    for framework in frameworks_here().values():
        for target in framework.targets:
            assert target.name in ran
            assert re.split("[+-]", whole_suite.targets[target.name].version)[0] == framework.manifest.version


def test_only_missing_hardware_keeps_a_case_from_running(whole_suite):
    skipped = (r for r in whole_suite.results if r.verdict == "not_run" and r.framework in frameworks_here())
    reasons = {r.message for r in skipped if "GPU" not in r.message}
    assert reasons == {NOTHING_TO_JUDGE}


def test_every_result_names_its_api_or_its_reason(whole_suite):
    assert not [r.case for r in whole_suite.results if not (r.message if r.verdict in SKIPPED else r.api)]


def test_every_difference_is_explained_but_those_named(suite):
    unexplained = {(r.case, r.target) for r in suite.results if r.verdict in DIFFERED and not r.explanation}
    assert unexplained <= UNEXPLAINED


@pytest.mark.parametrize("op", ["quantize", "dequantize", "fake_quantize", "observe_minmax", "observe_ema"])
def test_the_four_frameworks_meet_on_the_same_cases(suite, op):
    judged = defaultdict(set)
    for result in suite.results:
        if result.op == op and result.verdict not in SKIPPED:
            judged[result.case].add(result.target.partition("/")[0])
    assert sum(names >= TRAINING_FRAMEWORKS for names in judged.values()) >= 10


@pytest.mark.parametrize(
    ("case", "target", "verdict", "explanation", "actual"),
    [
        ("fake_quantize/ties", "torch/x86", "exact", [], None),
        ("fake_quantize/ties", "paddle/qat", "convention", ["ties-away-from-zero"], 1),
        ("fake_quantize/ties", "megengine", "convention", ["ties-away-from-zero"], 1),
        ("fake_quantize/ties", "tensorflow/eager", "convention", ["ties-toward-positive"], 1),
        ("fake_quantize/gradient-outside-range", "paddle/qat", "deviates", ["gradient-not-masked"], 1),
        ("quantize/odd-zero-point", "torch/x86", "convention", ["zero-point-before-rounding"], 2),
        ("quantize/odd-zero-point", "torch/pt2e", "exact", [], None),
        ("quantize/divide-or-multiply", "torch/x86", "convention", ["multiply-by-reciprocal"], 16),
        ("quantize/signed-zero-point", "paddle/ptq", "deviates", ["zero-point-ignored"], 0),
    ],
)
def test_well_known_differences_get_their_cause(suite, case, target, verdict, explanation, actual):
    result = one(suite, case, target)
    assert (result.verdict, result.explanation, result.alternatives) == (verdict, explanation, [])
    assert (result.worst and result.worst.actual) == actual


def test_python_tests_an_environment_that_has_no_qconform(locations, tmp_path):
    python = locations["megengine"].python
    done = qconform("run", "--python", python, "--case", "fake_quantize/ties", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert [r.target for r in read_results(tmp_path).results if r.verdict not in SKIPPED] == ["megengine"]
