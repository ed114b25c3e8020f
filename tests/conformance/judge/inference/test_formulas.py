"""A formula's name says all that it predicts, and a known deviation can name it."""

import itertools

import numpy as np
import pytest

from faults.judging import prepared_cases
from qconform.base.errors import UserError
from qconform.judge.inference.fixed import in_integers
from qconform.judge.inference.floats import in_floats, with_float_sums
from qconform.judge.inference.symbols import EXACT
from qconform.reference.core.rules import CONVENTIONS, Rules
from qconform.reference.families.formulas import POINTS, formula
from qconform.reference.families.sites import SITES
from qconform.results.known import Known
from qconform.results.records import Result, TargetInfo

OP_OF = {"layer": "qlinear", "add": "qadd", "mul": "qmul", "mean": "qavg_pool2d", "rescale": "requantize"}
FORMULA = "layer: m = mantissa(sx * sw / sy, 15); y = round(acc * m) + zy"


@pytest.mark.parametrize("kind", EXACT)
def test_a_formula_is_read_back_from_its_name(kind):
    diagonals = [
        family.build(*(axis[place % len(axis)] for axis in family.axes))
        for family, place in itertools.product(in_integers(kind), range(0, 200, 7))
    ]
    for candidate in (*in_floats(kind)[::23], *with_float_sums(kind)[::11], *diagonals):
        convention = formula(SITES[kind.split()[0]], candidate.rounded())
        assert CONVENTIONS[convention.name] is convention


@pytest.mark.parametrize("name", POINTS)
def test_a_listed_name_is_a_point_of_its_family(name):
    site = name.partition(":")[0]
    probes = [item for item in prepared_cases(OP_OF.get(site, site)) if item.case.probe]
    usual = [item for item in probes if item.params["dtype"] in ("int8", "uint8") and "float_bias" not in item.inputs]
    moved = 0
    for prepared in (item for item in usual if item.params.get("float_dtype", "float32") == "float32"):
        by_formula, by_names = (
            prepared.case.op.expect(prepared.arguments, Rules.named(*names))["y"].value
            for names in ([name], POINTS[name])
        )
        assert np.array_equal(by_formula, by_names), prepared.case.name
        moved += np.sum(by_names != prepared.truth["y"].value)
    assert moved


@pytest.mark.parametrize(
    "name", ["layer: y = __import__('os')", "layer: y = acc.real", "layer: y = nothing", "layer: ", "gemm: y = acc"]
)
def test_what_is_no_formula_is_no_cause(name):
    assert name not in CONVENTIONS


def known(tmp_path, lines):
    path = tmp_path / "known.toml"
    path.write_text(f'format = 2\n[[known]]\ntarget = "mine"\nversions = "*"\nop = "qlinear"\nreason = "ours"\n{lines}')
    return Known([path])


def is_accepted(accepted, cause):
    result = Result(
        case="a/b",
        op="qlinear",
        target="mine",
        device="cpu",
        verdict="convention",
        explanation=[cause],
        max_abs_error=1,
    )
    return accepted.mark(result, TargetInfo(framework="mine")).known


def test_a_known_deviation_accepts_its_formula_and_no_other(tmp_path):
    accepted = known(tmp_path, f'cause = "{FORMULA}"')
    assert is_accepted(accepted, FORMULA)
    assert not is_accepted(accepted, FORMULA.replace("15", "8"))
    with pytest.raises(UserError, match="cause"):
        known(tmp_path, f'cause = "{FORMULA[:-1]}"')


def test_an_entry_for_an_unexplained_result_holds_once_it_is_explained(tmp_path):
    assert is_accepted(known(tmp_path, 'cause = "unexplained"\ncases = ["a/b"]\nmax_abs_error = 1'), FORMULA)
    assert not is_accepted(known(tmp_path, 'cause = "unexplained"\ncases = ["a/b"]\nmax_abs_error = 0.5'), FORMULA)
