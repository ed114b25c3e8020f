"""What the reports lead with: the scoreboard, the order of the findings, and a summary that stays short."""

import contextlib
import io

import pytest
from msgspec.structs import replace
from rich.console import Console

from qconform.cli import display
from qconform.report import tables, wording
from qconform.report.findings import findings
from qconform.report.terminal import print_summary
from qconform.results.records import Cause, Glimpse, Result, Results, Standing, TargetInfo, Worst
from support import wait_for

FINE = Result(case="a/fine", op="quantize", target="one/x", device="cpu", verdict="exact", api="one", elements=100)
WRONG = replace(FINE, verdict="deviates", worst=Worst("y", [0], 2, 3), mismatches=1, steps=1, known=True)


def run_of(*results):
    causes = {name: Cause("It is off.", r.verdict == "deviates") for r in results for name in r.explanation}
    return Results(complete=True, causes=causes, results=list(results))


def fault(name, **changes):
    return replace(WRONG, **{"case": f"a/{name}", "explanation": [name], **changes})


def test_a_target_that_supports_little_does_not_lead_the_scoreboard():
    wide = [replace(FINE, case=f"a/{number}") for number in range(9)]
    lacking = (replace(result, target="tiny", verdict="unsupported") for result in wide[1:])
    run = run_of(
        *wide, fault("lost"), replace(FINE, case="a/lost", target="one/y"), replace(wide[0], target="tiny"), *lacking
    )
    assert [wording.score(line) for line in tables.scoreboard(run, lambda result: result.framework)] == [
        ["one", "1", "10", "100%", "90%", "0%", "0%", "0%", "10%"],
        ["tiny", "1", "1", "10%", "100%", "0%", "0%", "0%", "0%"],
    ]


def test_documented_behaviour_is_not_counted_as_a_fault():
    run = run_of(fault("said", standings={"said": Standing("documented", "its manual")}), fault("said", target="two"))
    grades = {line.name: list(line.cases) for line in tables.scoreboard(run, lambda result: result.target)}
    assert grades == {"one/x": ["allowed"], "two": ["faulty"]}
    assert [(item.kind, item.sources) for item in findings(run)] == [("fault", []), ("documented", ["its manual"])]


def test_findings_are_ranked_by_harm():
    ranked = [
        fault("new", known=False, extreme=True),
        fault("wide", ordinary=True, mismatches=60, steps=20),
        fault("narrow", ordinary=True),
        fault("legitimate", ordinary=True, verdict="convention", mismatches=90),
        fault("aimed", mismatches=100, steps=255),
        fault("huge", extreme=True),
    ]
    found = findings(run_of(*reversed(ranked)))
    assert [finding.name for finding in found] == [result.explanation[0] for result in ranked]
    assert wording.harm(found[1]) == "60% of the outputs differ in 1 ordinary case, by up to 20 steps"


def test_a_step_of_16_bits_weighs_less_than_one_of_8():
    fine = fault("fine", ordinary=True, steps=2000, params={"dtype": "int8", "y_dtype": "int16"})
    coarse = fault("coarse", ordinary=True, steps=20, params={"dtype": "int16", "y_dtype": "int8"})
    assert [(item.name, wording.size(item.results)) for item in findings(run_of(fine, coarse))] == [
        ("coarse", ", by up to 20 steps"),
        ("fine", ", by up to 2,000 steps of 16 bits"),
    ]
    assert wording.size([fine, coarse]) == ", by up to 20 steps"


def test_what_rounding_can_give_is_kept_apart_and_comes_last():
    near, far = (replace(WRONG, case=f"a/{beyond}", beyond_rounding=beyond, known=False) for beyond in (0, 3))
    assert [(finding.name, wording.harm(finding)) for finding in findings(run_of(near, near, far))] == [
        ("unexplained in quantize on one", "beyond rounding in 1 result"),
        ("unexplained in quantize on one, within rounding", "within rounding"),
    ]


def test_an_example_is_finite_and_small_enough_to_show_its_input():
    small = fault("it", case="a/small", inputs={"x": Glimpse([2], [1, 2])})
    large = fault("it", case="a/large", inputs={"x": Glimpse([64, 64], [1, 2])}, elements=1)
    not_finite = fault("it", case="a/nan", worst=Worst("y", [0], "nan", 0), elements=1)
    assert findings(run_of(not_finite, large, small))[0].example is small


@pytest.mark.parametrize("new", [0, 3, 400])
@pytest.mark.parametrize("width", [80, 120])
def test_a_summary_fits_80_lines_and_starts_its_findings_with_what_is_new(new, width):
    results = [fault(f"cause-{n}", target=f"framework-{n % 16}/v{n % 3}", known=n >= new) for n in range(400)]
    results += [replace(FINE, case=f"b/{n}", verdict="not_run", message=f"reason {n}") for n in range(30)]
    out = io.StringIO()
    print_summary(replace(run_of(*results), stale=[f"entry {n}" for n in range(30)]), Console(file=out, width=width))
    text = out.getvalue()
    assert len(text.splitlines()) <= 72
    assert ("reproduce: qconform repro a/cause-0 " in text) == bool(new)
    assert "more, in the report" in text
    assert "Next: the report has every" in text


@pytest.mark.parametrize(
    ("changes", "command"),
    [
        ({}, "qconform repro a/fine --target one/x"),
        ({"op": "observe_sync"}, "qconform run --case a/fine --target one/x"),
        ({"verdict": "unsupported"}, ""),
    ],
)
def test_a_command_is_one_that_can_run(changes, command):
    assert wording.command(replace(WRONG, **changes), TargetInfo()) == command


def test_a_log_gets_lines_of_progress_even_while_a_case_hangs(monkeypatch):
    monkeypatch.setattr(display, "_SECONDS_BETWEEN_LINES", 0.01)
    log = io.StringIO()
    with contextlib.redirect_stderr(log), display.progress_bar(2000) as advance:
        advance(500, "torch qconv2d")
        wait_for(lambda: log.getvalue().count("500 of 2,000 (25%)  torch qconv2d\n") > 1)
    assert "\x1b" not in log.getvalue()
