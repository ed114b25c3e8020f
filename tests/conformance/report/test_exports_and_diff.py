"""What is made from results files alone."""

import csv
import io
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from qconform.report import exports
from qconform.results.diff import compare
from qconform.results.draft import draft
from qconform.results.known import Known
from qconform.results.records import Cause, Result, Results, TargetInfo
from qconform.results.stored import write_results
from support import qconform_here

FINE = Result(case="a/b", op="quantize", target="t", device="cpu", verdict="exact", fingerprint="f", digest="0")
AWAY = replace(FINE, verdict="convention", explanation=["away"], digest="1")
FAULTY = replace(FINE, verdict="deviates", explanation=["fault"], digest="2")
UNEXPLAINED = replace(FINE, verdict="deviates", max_abs_error=1.0, mismatches=1, digest="3")
CAUSES = {name: Cause(name, name.startswith("fault")) for name in ("away", "up", "fault", "fault2")}


def file(*results, complete=True):
    return Results(complete=complete, targets={"t": TargetInfo(framework="t")}, causes=CAUSES, results=list(results))


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        (FINE, replace(FINE, verdict="close", digest="9"), None),
        (AWAY, replace(AWAY, known=True), None),
        (FINE, AWAY, "broke"),
        (AWAY, FINE, "fixed"),
        (AWAY, replace(AWAY, explanation=["up"], digest="9"), "changed dialect"),
        (AWAY, replace(AWAY, digest="9"), "changed outputs"),
        (FAULTY, replace(FAULTY, explanation=["fault", "fault2"], digest="9"), "broke"),
        (FAULTY, replace(FAULTY, explanation=["away", "fault"], digest="9"), "changed dialect"),
        (FAULTY, UNEXPLAINED, "broke"),
        (UNEXPLAINED, replace(UNEXPLAINED, max_abs_error=2.0, digest="9"), "broke"),
        (FAULTY, replace(FINE, verdict="crash", digest=""), "broke"),
        (FINE, replace(FINE, verdict="unsupported"), "no longer runs"),
    ],
)
def test_each_kind_of_change(old, new, kind):
    assert [change.kind for change in compare(file(old), file(new)).changes] == [kind] * bool(kind)


@pytest.mark.parametrize(
    ("new", "status"),
    [
        (file(AWAY), 0),
        (file(FINE), 0),
        (file(FAULTY), 1),
        (file(replace(AWAY, fingerprint="g")), 2),
        (file(AWAY, complete=False), 2),
    ],
)
def test_diff_exits_1_on_a_regression_and_2_if_it_cannot_tell(tmp_path, new, status):
    write_results(file(AWAY), tmp_path / "old.json")
    write_results(new, tmp_path / "new.json")
    assert qconform_here("diff", "old.json", "new.json", cwd=tmp_path).returncode == status


def test_junit_fails_what_is_new_and_never_passes_what_did_not_run():
    results = (
        FINE,
        AWAY,
        replace(AWAY, known=True),
        replace(FINE, verdict="not_run"),
        replace(FINE, verdict="crash", stderr="\x1b\0<"),
    )
    root = ElementTree.fromstring(exports.junit(file(*results, complete=False)))
    tags = [[child.tag for child in case] for case in root.iter("testcase")]
    assert tags == [[], ["failure"], ["skipped"], ["skipped"], ["error"], ["error"]]
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["6", "1", "2", "2"]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1"])
def test_csv_holds_no_formula(text):
    [row] = csv.DictReader(io.StringIO(exports.table(file(replace(FINE, case=text, message=text)))))
    assert row["case"] == row["message"] == f"'{text}"


def test_markdown_keeps_text_in_its_cell_and_marks_an_incomplete_run():
    text = exports.markdown(file(replace(FINE, verdict="error", message="a|b <img> [x](y)"), complete=False))
    assert r"a\|b \<img\> \[x\](y)" in text
    assert "INCOMPLETE" in text


def test_a_draft_leaves_out_what_no_entry_can_name(tmp_path):
    (tmp_path / "known.toml").write_text(text := draft(file(FAULTY)).text)
    Known([tmp_path / "known.toml"])
    assert 'No entry can accept "a/b"' in text


def test_a_draft_accepts_its_run_and_nothing_more(run, spec, rounds_away, faithful, tmp_path):
    path = spec(tie=(1.0, 0, [2.5]), top=(1.0, 5, [127.0, 1.0]), raises=(101, 0, [0.0]), aborts=(102, 0, [0.0]))
    arguments = path, "--target", rounds_away, "--target", faithful
    assert run(*arguments, FAKE_FAULT="short-range").returncode == 1
    assert qconform_here("draft-known", "out", "--out", "known.toml", cwd=tmp_path).returncode == 0
    assert run(*arguments, "--known", "known.toml", FAKE_FAULT="short-range").returncode == 0
    assert run(*arguments, "--known", "known.toml", FAKE_FAULT="no-zero-point").returncode == 1
    kept = (tmp_path / "known.toml").read_text()
    assert qconform_here("draft-known", "out", "--out", "known.toml", cwd=tmp_path).returncode == 2
    assert (tmp_path / "known.toml").read_text() == kept
