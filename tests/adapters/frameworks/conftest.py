"""These tests install and call the real frameworks."""

from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from first_sight import IS_OTHER_CPU, TEST_FILES, is_first_sight
from qconform.reference.core.compare import count_misses
from qconform.reference.core.rules import Rules
from qconform.results.known import Known
from qconform.results.stored import read_results
from qconform.run.executor import Settings
from qconform.run.session import Session
from qconform.spec.loader import load
from qconform.targets.environments.locate import locate
from qconform.targets.manifest import frameworks, select_targets
from support import qconform

_LIVE = pytest.StashKey[Session]()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.frameworks)
            # Each group shares one process: for its one run of the suite, or for its live workers.
            item.add_marker(pytest.mark.xdist_group("suite" if "whole_suite" in item.fixturenames else "workers"))
            if IS_OTHER_CPU and item.path.name in TEST_FILES:
                item.add_marker(pytest.mark.xfail(reason="its values were recorded with AVX2 alone"))


def pytest_runtest_teardown(item, nextitem):
    """An idle MegEngine keeps an eighth of a core busy, so the workers end with the last test of the frameworks."""
    if _LIVE in item.config.stash and not (nextitem and nextitem.get_closest_marker("frameworks")):
        item.config.stash[_LIVE].close()


@pytest.fixture(scope="session")
def locations():
    found = locate(list(frameworks().values()), "cpu", [], None, True, print)
    assert not [location.note for location in found.values() if location.failed]
    return found


@pytest.fixture(scope="session")
def whole_suite(request, tmp_path_factory):
    """The results of every built-in case on every target. The run is made once."""
    if earlier := request.config.getoption("--results"):
        return read_results(Path(earlier))
    out = tmp_path_factory.mktemp("suite")
    done = qconform("run", "--install", "--out", out)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return read_results(out)


@pytest.fixture(scope="module")
def suite(request, whole_suite):
    """What holds strictly on this CPU."""
    if request.path.name in TEST_FILES:
        return whole_suite
    return replace(whole_suite, results=[result for result in whole_suite.results if not is_first_sight(result)])


@pytest.fixture(scope="session")
def session(locations, pytestconfig):
    """Live workers, for tests that need more than the suite's results."""
    pytestconfig.stash[_LIVE] = Session(Settings(locations), Known())
    return pytestconfig.stash[_LIVE]


@pytest.fixture
def predict(session, tmp_path):
    """Holds a target's dialects against a spec that they have not seen. Some conventions predict only an interval."""

    def misses_and_differences(spec, name, exactly=True):
        path = tmp_path / "fresh.toml"
        path.write_text(spec)
        [target], missed, differed = select_targets([name]), {}, 0
        for case in load([path]):
            prepared = case.prepare(seed=41)
            reply = session.execute(prepared, target)
            assert reply.status in ("ok", "unsupported"), reply.message
            if reply.status == "ok":
                dialect = session.dialect(target, case.op.name, reply.api).choices[0]
                predicted = case.op.expect(prepared.arguments, Rules(dialect))
                differed += np.count_nonzero(reply.outputs["y"] != prepared.truth["y"].value)
                if exactly:
                    count = sum(np.count_nonzero(y != predicted[key].value) for key, y in reply.outputs.items())
                else:
                    count = count_misses(predicted, prepared.truth, reply.outputs, case.tolerance)
                if count:
                    missed[case.id] = count
        return missed, differed

    return misses_and_differences
