"""These tests install and call the real frameworks."""

from pathlib import Path

import pytest

from qconform import host
from qconform.environments.locate import locate
from qconform.known import Known
from qconform.reference.registry import OPS
from qconform.results import read_results
from qconform.session import Session, Settings
from qconform.targets import frameworks
from support import qconform

KERNEL_TOPICS = {"kernels", "elementwise", "rescale", "pooling", "dynamic"}
KERNEL_TESTS = {"test_kernels", "test_kernels_in_paddle", "test_unweighted", "test_dynamic"}


def has_the_recorded_kernels():
    """The known deviations of integer kernels were recorded with AVX2, and without AVX-512 or VNNI.

    Elsewhere the frameworks run other code, and what is new there is a finding about them, not a defect of ours.
    Those tests still run, and `pytest -rx --xfail-tb` shows what they found.
    """
    _, sets = host.cpu()
    return "avx2" in sets and not any("avx512" in name or "vnni" in name for name in sets)


def pins_down_integer_kernels(item):
    if item.path.stem in KERNEL_TESTS:
        return True
    op = item.callspec.params.get("op") if hasattr(item, "callspec") else None
    return op in OPS and OPS[op].topic in KERNEL_TOPICS


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.frameworks)
            item.add_marker(pytest.mark.xdist_group("frameworks"))  # they share one run of the suite
            if pins_down_integer_kernels(item) and not has_the_recorded_kernels():
                item.add_marker(pytest.mark.xfail(reason="this CPU picks integer kernels that have not been recorded"))


@pytest.fixture(scope="session")
def locations():
    found = locate(list(frameworks().values()), "cpu", [], None, True, print)
    assert not [location.note for location in found.values() if location.failed]
    return found


@pytest.fixture(scope="session")
def suite(request, tmp_path_factory):
    """The results of every built-in case on every target. The run is made once."""
    if earlier := request.config.getoption("--results"):
        return read_results(Path(earlier))
    out = tmp_path_factory.mktemp("suite")
    done = qconform("run", "--install", "--out", out)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return read_results(out)


@pytest.fixture(scope="session")
def session(locations):
    """Live workers, for tests that need more than the suite's results."""
    live = Session(Settings(locations), Known())
    yield live
    live.close()
