"""Verdicts, explanations and known deviations, on targets whose arithmetic is known."""

import pytest

TIE = (1.0, 0, [0.0, 2.5, -2.5])


def known(tmp_path, **fields):
    entry = {"target": "rounds_away", "versions": "==1.*", "op": "quantize", "reason": "Seen before.", **fields}
    path = tmp_path / "known.toml"
    path.write_text("format = 1\n[[known]]\n" + "".join(f"{key} = {value!r}\n" for key, value in entry.items()))
    return path


def test_a_right_implementation_is_exact_on_every_plain_case(run, faithful):
    done = run("--target", faithful, "--op", "quantize", "--case", "near-ties*", "--case", "nan-*", "--case", "e*")
    assert done.returncode == 0
    assert {result["verdict"] for result in done.cases.values()} == {"exact", "unsupported"}
    assert done.cases["nan-int8"]["unjudged"] == {"y": [0]}


def test_the_results_file_keeps_its_contract(run, spec, rounds_away, tmp_path):
    done = run(spec(tie=TIE, plain=(1.0, 0, [3.0])), "--target", rounds_away)
    assert done.returncode == 1
    assert (done.file["format"], done.file["complete"]) == (2, True)
    assert done.file["targets"]["rounds_away"]["version"] == "1.0"
    wanted = {
        "case": "mine/tie",
        "op": "quantize",
        "target": "rounds_away",
        "device": "cpu",
        "verdict": "convention",
        "explanation": ["ties-away-from-zero"],
        "known": False,
        "api": "away",
        "native": True,
        "max_abs_error": 1.0,
        "worst": {"output": "y", "index": [1], "expected": 2, "actual": 3},
    }
    assert {key: done.cases["tie"][key] for key in wanted} == wanted
    assert (done.cases["plain"]["verdict"], done.cases["plain"]["worst"]) == ("exact", None)
    assert "y[1]: expected 2, got 3" in done.stdout
    assert "ties-away-from-zero" in (tmp_path / "out/report.html").read_text()


def test_other_cases_decide_between_explanations_that_fit(run, spec, rounds_away):
    """On its own, 2.5 -> 3 also fits ties toward positive, and 1.55 -> 16 fits several ways to scale."""
    done = run(spec(up=(1.0, 0, [2.5]), near=(0.1, 0, [1.55])), "--target", rounds_away)
    assert [(done.cases[id]["explanation"], done.cases[id]["alternatives"]) for id in ("up", "near")] == [
        (["ties-away-from-zero"], []),
        (["multiply-by-reciprocal"], []),
    ]


def test_an_explanation_is_ambiguous_where_nothing_decides(run, spec, tmp_path):
    adapter = tmp_path / "lone.py"
    adapter.write_text(
        "from qconform.adapters.api import supported_if\n"
        "def quantize(call, x, **params):\n"
        "    supported_if(x.tolist() == [2.5], 'one input only')\n"
        "    return {'y': [3]}\n"
    )
    done = run(spec(up=(1.0, 0, [2.5])), "--target", adapter)
    result = done.cases["up"]
    assert ["ties-toward-positive"] in [result["explanation"], *result["alternatives"]]
    assert ["ties-away-from-zero"] in [result["explanation"], *result["alternatives"]]
    assert "ambiguous" in done.stdout


def test_a_named_fault_deviates(run, spec, rounds_away):
    done = run(spec(shifted=(1.0, 5, [2.5, 1.0])), "--target", rounds_away, FAKE_FAULT="no-zero-point")
    result = done.cases["shifted"]
    assert (result["verdict"], result["explanation"]) == ("deviates", ["ties-away-from-zero", "zero-point-ignored"])


def test_a_fault_outside_the_conventions_gets_no_name(run, spec, rounds_away):
    done = run(spec(top=(1.0, 0, [2.5, 127.0])), "--target", rounds_away, FAKE_FAULT="short-range")
    assert (done.cases["top"]["verdict"], done.cases["top"]["explanation"]) == ("deviates", [])


@pytest.mark.parametrize(("fault", "names"), [("short-tail", ["ties-away-from-zero"]), ("short-range", [])])
def test_an_unknown_fault_that_spoils_the_probes_withholds_every_name(run, spec, rounds_away, fault, names):
    assert run(spec(tie=TIE), "--target", rounds_away, FAKE_FAULT=fault).cases["tie"]["explanation"] == names


def test_being_known_changes_the_status_and_not_the_verdict(run, spec, rounds_away, tmp_path):
    done = run(spec(tie=TIE), "--target", rounds_away, "--known", known(tmp_path, cause="ties-away-from-zero"))
    assert (done.returncode, done.cases["tie"]["verdict"], done.cases["tie"]["known"]) == (0, "convention", True)


@pytest.mark.parametrize("change", [{"FAKE_FAULT": "no-zero-point"}, {"FAKE_VERSION": "2.0"}])
def test_a_new_fault_or_version_still_fails_in_a_known_case(run, spec, rounds_away, tmp_path, change):
    entry = known(tmp_path, cause="ties-away-from-zero")
    assert run(spec(tie=(1.0, 5, [2.5])), "--target", rounds_away, "--known", entry, **change).returncode == 1


@pytest.mark.parametrize(("cases", "size", "status"), [("mine/top", 3, 0), ("mine/top", 2, 1), ("mine/other", 3, 1)])
def test_an_unexplained_entry_accepts_named_cases_up_to_a_size(run, spec, rounds_away, tmp_path, cases, size, status):
    entry = known(tmp_path, cause="unexplained", cases=[cases], max_abs_error=size)
    done = run(spec(top=(1.0, 0, [127.0])), "--target", rounds_away, "--known", entry, FAKE_FAULT="short-range")
    assert done.returncode == status


def test_an_entry_that_no_longer_occurs_is_reported_after_a_full_run_only(run, faithful, tmp_path):
    entry = known(tmp_path, target="faithful", cause="ties-away-from-zero")
    arguments = "--target", faithful, "--op", "quantize", "--known", entry
    assert run(*arguments).file["stale"] == ["known.toml: ties-away-from-zero in quantize on faithful"]
    assert run(*arguments, "--case", "quantize/ties").file["stale"] == []


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cause": "ties-away-from-zer"}, "did you mean 'ties-away-from-zero'"),
        ({"cause": "unexplained"}, "cases: is missing"),
        ({"cause": "unexplained", "cases": ["a"]}, "max_abs_error: is missing"),
        ({"cause": "error", "cases": ["a"]}, "message: is missing"),
        ({"cause": "zero-point-ignored", "versions": "latest"}, "versions"),
    ],
)
def test_a_loose_entry_is_refused(run, faithful, tmp_path, fields, message):
    done = run("--target", faithful, "--known", known(tmp_path, **fields))
    assert done.returncode == 2
    assert "known.toml" in done.stderr
    assert message in done.stderr


def test_results_do_not_depend_on_the_number_of_jobs(run, rounds_away, faithful):
    arguments = "--target", rounds_away, "--target", faithful, "--op", "quantize", "--case", "*ties*"
    one, three = (run(*arguments, "-n", jobs, out=f"out{jobs}").file["results"] for jobs in (1, 3))
    assert [{**result, "seconds": 0} for result in one] == [{**result, "seconds": 0} for result in three]
