import json
from xml.etree import ElementTree

import pytest

CASES = {"tie": (1.0, 0, [2.5, -2.5]), "plain": (1.0, 0, [3.0]), "near": (0.1, 0, [1.55])}
KNOWN = """format = 1
[[known]]
target = "rounds_away"
versions = "*"
op = "quantize"
cause = "ties-away-from-zero"
reason = "Seen before."
"""


@pytest.fixture
def run_pytest(pytester, spec, rounds_away):
    (pytester.path / "mine.toml").write_text(spec(**CASES).read_text())
    (pytester.path / "known.toml").write_text(KNOWN)
    return lambda *more: pytester.runpytest_subprocess(".", f"--target={rounds_away}", "--known", "known.toml", *more)


def results(pytester):
    file = json.loads((pytester.path / "qconform-results/results.json").read_text())
    return {**file, "results": [{**result, "seconds": 0} for result in file["results"]]}


def test_items_pass_fail_and_xfail_alike_with_and_without_xdist(run_pytest, pytester):
    alone = run_pytest("--junitxml=junit.xml")
    alone.assert_outcomes(passed=1, xfailed=1, failed=1)
    alone.stdout.fnmatch_lines(["*y?0?: expected 15, got 16*", "*cause: multiply-by-reciprocal*", "*reproduce: *"])
    names = [case.get("name") for case in ElementTree.parse(pytester.path / "junit.xml").iter("testcase")]
    assert names == [f"{id}[rounds_away]" for id in CASES]
    first = results(pytester)
    assert (first["complete"], len(first["results"])) == (True, 3)

    run_pytest("-n", "2").assert_outcomes(passed=1, xfailed=1, failed=1)
    assert results(pytester) == first


def test_keywords_and_markers_select(run_pytest):
    run_pytest("-k", "plain", "-m", "quantize").assert_outcomes(passed=1, deselected=2)
    assert run_pytest("-m", "dequantize").ret == 2


def test_a_run_that_stops_early_is_marked_incomplete(run_pytest, pytester):
    (pytester.path / "known.toml").write_text("format = 1")
    assert run_pytest("-x").ret == 1
    assert results(pytester)["complete"] is False


@pytest.mark.parametrize("more", [[], ["-n", "1"]])
def test_a_bad_spec_exits_2(run_pytest, pytester, more):
    (pytester.path / "bad.toml").write_text('format = 1\nop = "quantise"\n[[case]]\nid = "a"')
    done = run_pytest(*more)
    assert done.ret == 2
    done.stdout.fnmatch_lines(["*did you mean 'quantize'*"])


def test_a_missing_target_or_a_misspelt_one_exits_2(run_pytest, tmp_path, monkeypatch):
    monkeypatch.setenv("QCONFORM_CACHE", str(tmp_path))
    assert run_pytest("--target", "megengine", "-k", "plain").ret == 2
    assert run_pytest("--target", "trch").ret == 2


def test_the_plugin_is_silent_and_cheap_elsewhere_even_beside_the_same_option(pytester, spec):
    (pytester.path / "mine.toml").write_text(spec(**CASES).read_text())
    pytester.makeconftest("def pytest_addoption(parser):\n    parser.addoption('--target')")
    pytester.makepyfile(
        "import sys\n"
        "def test_own(request):\n"
        "    assert request.config.option.target == 'staging'\n"
        "    assert {'numpy', 'qconform.plugin.suite'}.isdisjoint(sys.modules)\n"
    )
    done = pytester.runpytest_subprocess("--target", "staging", "-q", "-p", "no:hypothesispytest")
    done.assert_outcomes(passed=1)
    assert "qconform" not in done.stdout.str()
    assert not (pytester.path / "qconform-results").exists()
