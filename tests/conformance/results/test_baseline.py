"""Against a drafted file, the same build passes and any worse one fails."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qconform.results import braces
from qconform.results.draft import draft
from qconform.results.known import Known
from qconform.results.records import Plan, Result, Results
from qconform.results.stored import read_results
from support import FAKES, qconform_here

KERNEL = FAKES / "regressing.py"
ZEROS = '{ generator = "repeat", shape = [1500], values = [0.0] }'
CASES = {
    "tie": ("quantize", 1, "int8", "[2.5, -2.5]"),
    "right-tie": ("quantize", 1, "int8", "[2.5, -2.5, 0]"),
    "unsigned": ("quantize", 5, "uint8", "[5, 10, 15]"),
    "one-wrong": ("quantize", 2, "int8", ZEROS),
    "far-wrong": ("quantize", 3, "int8", ZEROS),
    "raises": ("quantize", 7, "int8", "[1, 2, 3]"),
    "gradient": ("fake_quantize", 1, "int8", "[1, 2, 3]"),
}
RUN = "run", "specs", "--target", KERNEL, "-n1", "--known", "known.toml"


def write_spec(path, cases):
    path.parent.mkdir(exist_ok=True)
    entries = (
        f'[[case]]\nid = "{id}"\nop = "{op}"\nparams = {{ scale = {scale}, zero_point = 0, dtype = "{dtype}" }}\n'
        f"inputs = {{ x = {x} }}\n"
        for id, (op, scale, dtype, x) in cases.items()
    )
    path.write_text("format = 1\n" + "".join(entries))


@pytest.fixture(scope="module")
def drafted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drafted")
    write_spec(folder / "specs/mine.toml", CASES)
    write_spec(folder / "specs/other.toml", {"plain": CASES["gradient"]})
    assert qconform_here(*RUN[:-2], "--out", "first", cwd=folder).returncode == 1
    assert qconform_here("draft-known", "first", "--versions", "*", "--out", "known.toml", cwd=folder).returncode == 0
    return folder


@pytest.fixture
def here(drafted, tmp_path):
    shutil.copytree(drafted, tmp_path, dirs_exist_ok=True)
    return lambda *words, **variables: qconform_here(*words, cwd=tmp_path, env=variables)


@pytest.mark.parametrize("more", [[], ["--op", "quantize"], ["--shard", "2/3"], ["--seed", "3"]])
def test_the_same_build_passes(here, more):
    assert here(*RUN, *more, FAKE_VERSION="1.1").returncode == 0


@pytest.mark.parametrize(
    ("build", "case", "words"),
    [
        ("declines", "unsigned", "is now unsupported"),
        ("drops-op", "gradient", "is now not_run"),
        ("loses-device", "gradient", "is now not_run"),
        ("omits", "gradient", "no longer gives dx"),
        ("spreads", "right-tie", "it passed, and now shows t"),
        ("more-elements", "one-wrong", "1,000 wrong elements, where 1 was accepted"),
        ("larger-error", "one-wrong", "9 as its largest error, where 3 was accepted"),
        ("second-error-grows", "far-wrong", "40 as the sum of its errors, where 23 was accepted"),
        ("other-error", "raises", "fails in another way"),
        ("raises", "unsigned", "it passed, and now shows error"),
    ],
)
def test_a_worse_build_fails_until_it_is_accepted(here, tmp_path, build, case, words):
    done = here(*RUN, FAKE_BUILD=build)
    [result] = [r for r in read_results(tmp_path / "qconform-results").results if r.case == f"mine/{case}"]
    assert (words in result.worse, result.known) == (True, False), result.worse
    assert done.returncode == here("report", "qconform-results").returncode == (2 if build == "loses-device" else 1)

    accepted = here("accept", "qconform-results", "--known", "known.toml")
    if build == "loses-device":
        assert (accepted.returncode, "stopped running" in accepted.stderr) == (2, True)
    else:
        assert (accepted.returncode, "worse: " in accepted.stdout) == (0, True)
        assert here("report", "qconform-results", "--known", "known.toml").returncode == 0


def test_coverage_is_held_whatever_the_version(here, tmp_path):
    (tmp_path / "known.toml").write_text(here("draft-known", "first").stdout)
    assert here(*RUN, "--op", "fake_quantize", FAKE_VERSION="2.0").returncode == 0
    assert here(*RUN, "--op", "fake_quantize", FAKE_VERSION="2.0", FAKE_BUILD="omits").returncode == 1


def test_a_case_or_a_file_that_left_the_specs_is_lost_coverage(here, tmp_path):
    (tmp_path / "specs/other.toml").unlink()
    assert "other/plain" in here(*RUN).stdout
    assert here("run", "specs/mine.toml", *RUN[2:]).returncode == 0
    write_spec(tmp_path / "specs/mine.toml", {"tie": CASES["tie"]})
    assert here("run", "specs/mine.toml", *RUN[2:]).returncode == 1
    assert here("accept", "qconform-results", "--known", "known.toml").returncode == 0
    assert here("run", "specs/mine.toml", *RUN[2:]).returncode == 0


def test_accept_keeps_the_users_words_and_the_other_cases_and_tightens(here, tmp_path):
    path = tmp_path / "known.toml"
    reviewed = path.read_text().replace("Not reviewed yet.", "As C does.").replace("[[known]]\n", "# seen\n[[known]]\n")
    path.write_text(reviewed)
    assert "Nothing to accept" in here("accept", "first", "--known", path).stdout
    assert here(*RUN, "--op", "quantize", FAKE_BUILD="mended").returncode == 0
    assert "better: quantize on regressing" in here("accept", "qconform-results", "--known", path).stdout
    assert path.read_text().partition("[[baseline]]\n")[0] == reviewed.partition("[[baseline]]\n")[0]
    assert here(*RUN).returncode == 1
    assert here(*RUN, "--op", "fake_quantize", FAKE_BUILD="omits").returncode == 1


def test_an_entry_that_the_reviewer_deletes_is_not_accepted_by_the_baseline(here, tmp_path):
    parts = (tmp_path / "known.toml").read_text().split("\n\n")
    (tmp_path / "known.toml").write_text("\n\n".join(p for p in parts if '[[known]]\ncause = "unexplained"' not in p))
    assert "2 results outside the known deviations" in here(*RUN).stdout


def test_a_format_1_file_accepts_by_cause_until_accept_gives_it_a_baseline(here, tmp_path):
    entry = 'target = "regressing"\nversions = "*"\nop = "quantize"\ncause = "ties-away-from-zero"\nreason = "As C."'
    (tmp_path / "old.toml").write_text(f"format = 1\n[[known]]\n{entry}\n")
    ties = *RUN[:-2], "--case", "*tie", "--known", "old.toml"
    assert here(*ties, "--known", "known.toml", FAKE_BUILD="spreads").returncode == 0
    assert here("accept", "first", "--known", "old.toml").returncode == 0
    assert (here(*ties).returncode, here(*ties, FAKE_BUILD="spreads").returncode) == (0, 1)


def test_report_misses_a_job_that_the_baseline_covers(here):
    for op in ("quantize", "fake_quantize"):
        assert here(*RUN, "--op", op, "--out", f"jobs/{op}").returncode == 0
    lacking = here("report", "jobs/quantize", "--known", "known.toml", "--out", "half")
    assert (lacking.returncode, "the baseline covers more than ran" in lacking.stderr) == (2, True)
    assert here("report", "half").returncode == 2
    assert here("report", "half", "jobs/fake_quantize").returncode == 0
    assert here("report", "jobs", "--known", "known.toml").returncode == 0


@pytest.mark.parametrize(("build", "more", "status"), [("", "-n2", 0), ("declines", "-n2", 1), ("omits", "-q", 1)])
def test_pytest_holds_the_same_baseline(drafted, pytester, monkeypatch, build, more, status):
    shutil.copytree(drafted, pytester.path, dirs_exist_ok=True)
    monkeypatch.setenv("FAKE_BUILD", build)
    assert pytester.runpytest_subprocess("specs", f"--target={KERNEL}", "--known=known.toml", more).ret == status
    assert json.loads((pytester.path / "qconform-results/results.json").read_text())["status"] == status


def test_a_draft_of_a_thousand_findings_has_few_lines_to_review(tmp_path):
    names = [f"mine/ties-{kind}-length{size}" for kind in ("int8", "uint8", "int4", "int16") for size in range(300)]
    common = {"op": "quantize", "target": "t", "device": "cpu", "elements": 1}
    results = [Result(case=name, verdict="convention", explanation=["ties-away-from-zero"], **common) for name in names]
    text = draft(Results(complete=True, plans=[Plan(targets={"t": ""}, cases=names)], results=results)).text
    assert (text.count("[[known]]\n"), len(text.splitlines()) < 50) == (1, True)
    (tmp_path / "known.toml").write_text(text)
    assert {slot.case for slot in Known([tmp_path / "known.toml"]).baseline.slots} == set(names)


@given(st.sets(st.text("ab-/{},%2Cก ", max_size=7), max_size=30))
def test_contracted_names_stand_for_exactly_those_names(names):
    assert sorted(name for line in braces.contract(names) for name in braces.expand(line)) == sorted(names)
