"""A plain bug gets its own name, and what nothing reproduces gets a partial answer."""

import itertools

import numpy as np
import pytest

from faults.catalogue import CATALOGUE
from faults.drawn import FixedPoint, Kernel
from faults.inferred import FORMULAS, NAMES
from faults.judging import TARGET, InProcess, prepared_cases, size
from faults.plain import implementation
from qconform.reference.families.formulas import is_formula
from qconform.results.reply import Reply

OPS = {"qlinear", "qconv2d", "qadd", "qmul", "requantize", "qavg_pool2d", "quantize"}
BUGS = [faulty for faulty in CATALOGUE if faulty.op in OPS and not faulty.named and faulty.fault in {*NAMES, *FORMULAS}]
QUICK = {
    "qlinear/bias-ignored",
    "qlinear/weights-read-transposed",
    "qlinear/first-weight-scale-for-all-channels",
    "qlinear/accumulator-of-16-bits",
    "qmul/cast-truncates",
    "qmul/overflow-wraps",
    "requantize/input-zero-point-ignored",
}


def small_cases(op):
    return [prepared for prepared in prepared_cases(op) if size(prepared) < 5000]


def findings(session, op, most=None):
    return list(itertools.islice(session.findings(small_cases(op)[::-1], explain=True), most))


def test_the_listed_faults_exist():
    assert {faulty.fault for faulty in CATALOGUE} >= {*NAMES, *FORMULAS}
    assert set(map(str, BUGS)) >= QUICK


@pytest.mark.parametrize("faulty", BUGS, ids=str)
def test_a_plain_bug_gets_its_own_name_or_none(faulty, thorough):
    if not thorough and str(faulty) not in QUICK:
        pytest.skip("needs --thorough")
    results = findings(InProcess(faulty.implementation), faulty.op, None if thorough else 8)
    names = {name for result in results for name in result.explanation}
    if faulty.fault in NAMES:
        assert {name for name in names if not is_formula(name)} == {NAMES[faulty.fault]}
    else:
        assert names


def test_a_bug_is_named_beside_an_unknown_arithmetic():
    kernel = Kernel("qlinear", FixedPoint(bits=10, cut=False, single=False, high="", rule="even")).implementation
    results = findings(InProcess(lambda **given: kernel(**given | {"bias": None})), "qlinear", 25)
    formula = "layer: m = mantissa(sx * sw / sy, 10); y = round(acc * m) + zy"
    assert ["bias-ignored", formula] in [result.explanation for result in results]


def test_a_stale_tail_is_named_with_its_width():
    class Stale:
        def store(self, y):
            flat, whole = y.reshape(-1), y.size // 16 * 16
            flat[whole:] = flat[whole - 16 : y.size - 16] if whole else 0
            return flat.reshape(y.shape)

    results = findings(InProcess(implementation("qmul", Stale)), "qmul", 8)
    assert {name for result in results for name in result.explanation} == {"tail-of-16-elements-stale"}


def test_what_nothing_reproduces_gets_the_nearest_arithmetic_and_a_pattern():
    class Spoiled:
        def round(self, steps):
            return np.trunc(steps + np.copysign(0.5, steps))

        def store(self, y):
            y[:, -1] -= 5
            return y

    case = next(prepared for prepared in prepared_cases("qlinear") if prepared.case.id == "linear-ties-int8-quarter")
    result = InProcess(implementation("qlinear", Spoiled)).judge(case, explain=True)
    assert (result.explanation, result.beyond_rounding) == ([], 23)
    nearest = result.nearest
    assert (nearest.conventions, nearest.misses) == (["ties-away-from-zero"], 23)
    assert nearest.pattern == "the last channel, all too low"


class Choosy(InProcess):
    """It takes only what `takes` allows, so it declines most probes."""

    def __init__(self, implementation, takes):
        super().__init__(implementation)
        self.takes = takes

    def execute(self, prepared, target):
        return super().execute(prepared, target) if self.takes(prepared.arguments) else Reply("unsupported")


def given(op, **arguments):
    return prepared_cases(op)[0].case.given(arguments)


def test_fresh_inputs_stand_in_for_declined_probes():
    """On the case alone, ties to odd look like ties away from zero."""
    to_odd = next(faulty for faulty in CATALOGUE if str(faulty) == "quantize/ties-to-odd").implementation
    session = Choosy(to_odd, lambda arguments: arguments["zero_point"] == 17)
    result = session.judge(given("quantize", x=[2.5], scale=1.0, zero_point=17, dtype="int8"), explain=True)
    assert (result.explanation, result.untold) == (["ties-to-odd"], "")


def test_what_declined_probes_leave_open_is_said():
    away = next(faulty for faulty in CATALOGUE if str(faulty) == "quantize/ties-away-from-zero").implementation
    session = Choosy(away, lambda arguments: arguments["zero_point"] == 0 and arguments["dtype"] == "uint4")
    result = session.judge(given("quantize", x=[2.5], scale=1.0, zero_point=0, dtype="uint4"), explain=True)
    assert result.explanation == ["ties-away-from-zero"]
    assert "declined" in result.untold
    assert "ties-toward-positive" in result.untold


def test_outputs_from_files_are_explained_by_probes_that_were_held_out():
    session = InProcess(
        Kernel("qmul", FixedPoint(bits=9, cut=False, single=False, high="", rule="even")).implementation
    )
    session._live = False
    asked = []
    execute = session.execute
    session.execute = lambda prepared, target: asked.append(prepared.fingerprint) or execute(prepared, TARGET)
    results = findings(session, "qmul", 10)
    assert set(asked) <= {prepared.fingerprint for prepared in prepared_cases("qmul")}
    assert sum(any(map(is_formula, result.explanation)) for result in results) >= 8


def test_an_arithmetic_that_formulas_only_approach_gets_no_name():
    class OffCentre:
        def round(self, steps):
            return np.floor(np.asarray(steps, float) + 0.4)

    results = findings(InProcess(implementation("qlinear", OffCentre)), "qlinear")
    assert results
    assert not {result.case: result.explanation for result in results if result.explanation}
