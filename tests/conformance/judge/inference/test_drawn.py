"""Kernels with drawn arithmetic are explained, and by formulas that hold on inputs of the test's own."""

import pytest

from faults.drawn import FixedPoint, Floating, Kernel
from faults.judging import InProcess, default_cases, prepared_cases, size
from qconform.reference.core.rules import Rules

OPS = ("qlinear", "qconv2d", "qadd", "qmul", "qavg_pool2d", "requantize", "qconcat", "quantize")
SEEDS = range(12)
QUICK = {("qlinear", 0), ("qmul", 1), ("qavg_pool2d", 0)}


def findings(kernel, most=None):
    cases = [prepared for prepared in prepared_cases(kernel.op) if size(prepared) < 20_000]
    return list(InProcess(kernel.implementation).findings(cases[:: len(cases) // most if most else 1], explain=True))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", OPS)
def test_a_drawn_kernel_is_explained(op, seed, thorough):
    if not thorough and (op, seed) not in QUICK:
        pytest.skip("needs --thorough")
    results = findings(Kernel.draw(op, seed), None if thorough else 30)
    assert sum(bool(result.explanation) for result in results) >= 0.8 * len(results)


def test_the_formula_has_the_kernels_numbers_and_holds_on_other_seeds():
    kernel = Kernel("qlinear", FixedPoint(bits=12, cut=True, single=False, high="floor", rule="away"))
    causes = [
        "layer: m = cut_mantissa(sx * sw / sy, 12); y = round(floor(acc * m, right_shift(m))) + zy",
        "ties-away-from-zero",
    ]
    assert causes in [result.explanation for result in findings(kernel, 20)]
    cases = [case.prepare(seed=7) for case in default_cases("qlinear") if case.probe and "bias" in case.inputs]
    for prepared in cases:
        predicted = prepared.case.op.expect(prepared.arguments, Rules.named(*causes))["y"].value
        assert (predicted == kernel.implementation(**prepared.arguments)["y"]).all()


def test_the_width_of_a_vector_loop_is_read_off():
    body, tail = (Floating("ratio", "integer", False, False, "", rule) for rule in ("even", "inward"))
    names = {name for result in findings(Kernel("qmul", body, 32, tail), 20) for name in result.explanation}
    assert any("tail(element, elements, 32), half_to_zero(" in name for name in names)
