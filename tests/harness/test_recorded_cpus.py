"""The allowance for unrecorded CPUs hides no failure on a recorded one, and no finding on any."""

import pytest

from qconform import host
from recorded_cpus import is_recorded

AVX2 = ["avx", "avx2", "fma"]
VNNI = [*AVX2, "avx512f", "avx512bw", "avx512_vnni", "avx_vnni"]

TESTS = """
import pytest

@pytest.fixture
def suite(): ...

def test_holds(suite): ...

def test_finding(suite):
    assert False, "y[0]: expected 0, got 127"

def test_broken(suite):
    raise KeyError

@pytest.mark.any_cpu
def test_marked(suite):
    assert False

def test_of_the_harness():
    assert False
"""


@pytest.mark.parametrize(
    ("model", "instruction_sets", "recorded"),
    [
        ("AMD EPYC", AVX2, True),
        ("AMD EPYC", VNNI, True),
        ("AMD FX", ["avx"], False),
        ("AMD EPYC", [*AVX2, "avx512f"], False),
        ("AMD EPYC", [*AVX2, "avx_vnni"], False),
        ("Intel(R) Xeon(R)", AVX2, False),
        ("Intel(R) Xeon(R)", [*VNNI, "amx_int8"], False),
    ],
)
def test_which_cpus_are_recorded(model, instruction_sets, recorded):
    assert is_recorded(model, instruction_sets) == recorded


@pytest.mark.parametrize(("instruction_sets", "allowed"), [(VNNI, 0), ([*VNNI, "amx_int8"], 1)])
def test_only_a_finding_on_an_unrecorded_cpu_is_allowed(pytester, monkeypatch, instruction_sets, allowed):
    monkeypatch.setattr(host, "cpu", lambda: ("AMD EPYC", instruction_sets))
    pytester.makeconftest("from recorded_cpus import pytest_runtest_call")
    pytester.makeini("[pytest]\nmarkers = any_cpu")
    pytester.makepyfile(TESTS)
    done = pytester.runpytest_inprocess()
    done.assert_outcomes(passed=1, failed=4 - allowed, xfailed=allowed)
    assert "y[0]: expected 0, got 127" in done.stdout.str()
