"""What `results.json` holds, and the schemas that describe the files."""

import json

import jsonschema
import msgspec
import pytest
from msgspec.structs import replace

from qconform.base.files import BUILT_IN, read_toml
from qconform.results.records import LayerResult, ModelResult, Result, Results, SweepResult, as_kind, place_in_file
from qconform.results.stored import read_results, write_results
from support import TESTS, qconform_here

PLAIN = Result(case="a/plain", op="quantize", target="t", environment="t", device="cpu", verdict="exact")
LACKED = replace(PLAIN, op="lsq", verdict="unsupported", message="it has no training ops", lacked=True)
RESULTS = [
    PLAIN,
    as_kind(SweepResult, PLAIN, case="a/sweep"),
    as_kind(ModelResult, PLAIN, case="a/model", metrics={"accuracy": 0.5}),
    as_kind(LayerResult, PLAIN, case="m/conv", kernel="Conv"),
    *(replace(LACKED, case=f"b/{number}") for number in range(3)),
    *(replace(LACKED, case=f"b/{number}", target="u", environment="u", not_yet=True) for number in range(3)),
    replace(LACKED, case="b/lost", worse="it was compared, and is now unsupported"),
]


@pytest.fixture
def stored(tmp_path):
    write_results(Results(complete=True, results=sorted(RESULTS, key=place_in_file)), tmp_path / "results.json")
    return json.loads((tmp_path / "results.json").read_text())


def test_an_op_that_a_target_lacks_is_stated_once_and_read_back_whole(stored, tmp_path):
    [lacking] = stored["lacking"]
    assert (lacking["op"], lacking["cases"]) == ("lsq", ["b/0", "b/1", "b/2"])
    assert [(t["target"], t["reason"]) for t in lacking["targets"]] == [("t", LACKED.message), ("u", LACKED.message)]
    assert [row["case"] for row in stored["results"] if row["op"] == "lsq"] == ["b/lost"]
    assert read_results(tmp_path).results == sorted(RESULTS, key=place_in_file)


def test_a_sweep_of_an_op_that_a_target_lacks_is_read_back_as_a_sweep(tmp_path):
    sweep = as_kind(SweepResult, LACKED)
    write_results(Results(complete=True, results=[sweep]), tmp_path / "results.json")
    assert read_results(tmp_path).results == [sweep]


def test_every_row_has_every_field_of_format_1(stored):
    [old, *_] = json.loads((TESTS / "stored/format1/results.json").read_text(encoding="utf-8"))["results"]
    assert all(row.keys() >= old.keys() for row in stored["results"])
    assert [row["case"] for row in stored["results"] if row["exhaustive"]] == ["a/sweep"]


def validator(kind):
    """Of the published schema. Releases of msgspec order its parts differently, so only their names are compared."""
    printed = json.loads(qconform_here("schema", kind).stdout)
    published = json.loads((TESTS.parent / f"docs/schemas/{kind}.json").read_text())
    now, then = (
        {name: set(part["properties"]) for name, part in each["$defs"].items()} for each in (printed, published)
    )
    assert now == then, "write it anew with `qconform schema`"
    return jsonschema.Draft202012Validator(published)


def test_the_schemas_take_our_own_files_and_refuse_a_misspelt_key(stored):
    specs = [read_toml(path) for path in BUILT_IN.glob("*.toml")]
    known = [read_toml(path) for path in (*BUILT_IN.glob("known/*.toml"), TESTS / "stored/format2/known.toml")]
    for kind, documents, wrong in (
        ("spec", specs, {"format": 1, "case": [{"id": "a", "parms": {}}]}),
        ("known", known, {"format": 2, "known": [{"target": "t", "casue": "c"}]}),
        ("results", [stored], stored | {"results": [msgspec.to_builtins(PLAIN) | {"verdict": "fine"}]}),
    ):
        check = validator(kind)
        assert not [error.message for document in documents for error in check.iter_errors(document)]
        assert not check.is_valid(wrong)
