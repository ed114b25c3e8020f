"""The short cuts of the search save time, and decide nothing."""

import pytest

from qconform.judge.explain import Dialect
from qconform.judge.search import NONE, Observation, names, neighbours
from qconform.reference.core.rules import CONVENTIONS, Rules
from qconform.results.known import Known
from qconform.spec.loader import built_in_cases

REAL = ["multiply-by-reciprocal", "ties-away-from-zero"]


def choice(*named):
    return frozenset(CONVENTIONS[name] for name in named)


def probes(spoil=False):
    """The answers of a target that computes by `REAL`. No convention reproduces a spoilt one."""
    cases = [case.prepare() for case in built_in_cases() if case.probe and case.op.name == "quantize"]
    answers = [item.case.op.expect(item.arguments, Rules.named(*REAL))["y"].value for item in cases]
    if spoil:
        answers[0].flat[0] ^= 64
    return [Observation(item, {"y": y}) for item, y in zip(cases, answers, strict=True)]


@pytest.mark.parametrize(
    "hints",
    [REAL, REAL[:1], ["ties-toward-positive", "zero-point-ignored"], [*REAL, "zero-point-before-rounding"]],
    ids=["right", "too few", "wrong", "too many"],
)
def test_hints_never_change_the_dialect(hints):
    dialect = Dialect(probes(), choice(*hints))
    assert ([names(found) for found in dialect.choices], dialect.residue) == ([REAL], 0)


def test_a_cause_outside_the_hints_is_found_beside_an_element_that_nothing_explains():
    dialect = Dialect(probes(spoil=True), choice(REAL[0]))
    assert (names(dialect.choices[0]), dialect.residue) == (REAL, 1)


def test_a_recalled_trial_equals_a_fresh_one():
    evidence = probes()
    choices = [*neighbours(evidence, NONE), *neighbours(evidence, choice(*REAL))]
    for seen in evidence[::8]:
        fresh = [Observation(seen.prepared, seen.actual).trial(tried) for tried in choices]
        assert [seen.trial(tried) for tried in choices] == fresh


def test_a_users_known_deviations_name_no_hints(tmp_path):
    path = tmp_path / "known.toml"
    entry = 'target = "torch"\nversions = "*"\nop = "quantize"\ncause = "zero-point-ignored"\nreason = "Ours."'
    path.write_text(f"format = 1\n[[known]]\n{entry}")
    hints = names(Known([path]).hints("torch", "quantize"))
    assert "multiply-by-reciprocal" in hints
    assert "zero-point-ignored" not in hints
