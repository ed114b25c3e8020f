import pytest

from qconform.reference.conventions.training.learned_scales import negative_scale, trained_scales_positive
from qconform.reference.core.expected import flag
from qconform.reference.core.rules import CONVENTIONS, RecordingRules


@pytest.mark.parametrize(("names", "positive"), [([], 1), (["step-turns-negative"], 0)])
def test_an_effect_follows_its_step_and_lets_a_search_find_it(names, positive):
    rules = RecordingRules(CONVENTIONS[name] for name in names)
    assert trained_scales_positive.under(rules)(flag(True)).value == positive
    assert rules.consulted == {negative_scale}


def test_no_step_is_a_switch():
    returned = {item.step.standard.__annotations__.get("return") for item in CONVENTIONS.values()}
    assert not returned & {bool, "bool"}
