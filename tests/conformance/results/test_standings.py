"""Whether a harmful cause is a framework's fault, or what it documents."""

import pytest

from qconform.base.errors import UserError
from qconform.base.files import BUILT_IN, listed, read_toml
from qconform.reference.core.rules import CONVENTIONS
from qconform.results.known import Known, parse, unmarked
from qconform.results.records import Result, TargetInfo


@pytest.mark.parametrize("path", sorted((BUILT_IN / "known").glob("*.toml")), ids=lambda path: path.name)
def test_no_framework_is_accused_without_a_source(path):
    entries, _ = parse(path, read_toml(path))
    accused = [e for e in entries if any(name in CONVENTIONS and CONVENTIONS[name].fault for name in listed(e.cause))]
    assert not [(entry.target, entry.cause) for entry in accused if not entry.standing]


def test_documented_behaviour_keeps_its_verdict_and_carries_its_source():
    causes = ["float32-multiplier", "int32-accumulator-wraps"]
    result = Result(
        case="a/b", op="qlinear", target="onnxruntime/optimized", device="cpu", verdict="deviates", explanation=causes
    )
    marked = Known().mark(result, TargetInfo(framework="onnxruntime", version="1.32.0", device="cpu"))
    assert (marked.verdict, list(marked.standings)) == ("deviates", ["int32-accumulator-wraps"])
    assert marked.standings["int32-accumulator-wraps"].kind == "documented"
    assert "QLinearMatMul" in marked.standings["int32-accumulator-wraps"].source
    assert unmarked(marked) == result


def test_a_standing_needs_its_source(tmp_path):
    entry = {
        "target": "a",
        "versions": "*",
        "op": "qadd",
        "cause": "sum-not-clamped",
        "reason": "r",
        "standing": "fault",
    }
    with pytest.raises(UserError, match=r"known\[0\].source"):
        parse(tmp_path, {"format": 1, "known": [entry]})
