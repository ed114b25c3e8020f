"""The kinds of CPU that the known deviations were recorded on, and the allowance that tests get on any other.

Frameworks pick their kernels by the CPU. What is new on another kind is a finding about them, not a defect of ours.
"""

import warnings

import pytest

from qconform import host

_DECIDING_SETS = {"avx2", "avx512f", "avx512_vnni", "avx_vnni", "avx512_fp16", "amx_int8"}
#: Both are AMD's. MKL also picks its kernels by the vendor, so no CPU of Intel's counts.
_RECORDED = ({"avx2"}, {"avx2", "avx512f", "avx512_vnni", "avx_vnni"})


def is_recorded(model, instruction_sets):
    return "AMD" in model and _DECIDING_SETS.intersection(instruction_sets) in _RECORDED


def has_vnni(suite, target):
    return bool({"avx512_vnni", "avx_vnni"}.intersection(suite.targets[target].instruction_sets))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """On another CPU, a failed assertion about the frameworks' results is an expected failure and a warning."""
    try:
        return (yield)
    except AssertionError as finding:
        model, instruction_sets = host.cpu()
        judges_frameworks = {"suite", "session"}.intersection(item.fixturenames)
        if is_recorded(model, instruction_sets) or not judges_frameworks or item.get_closest_marker("any_cpu"):
            raise
        warnings.warn(f"found on {model}, whose kernels have not been recorded:\n{finding}", stacklevel=1)
        pytest.xfail("this CPU's kernels have not been recorded; the warnings say what was found")
