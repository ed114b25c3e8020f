"""The judge tries each plain bug on whatever op it cannot explain, so each must run on every op."""

import pytest

from qconform.reference.core.registry import OPS, arguments_read
from qconform.reference.core.rules import Rules
from qconform.spec.loader import built_in_cases


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if not op.staged])
def test_every_misreading_gives_the_outputs_of_the_op(name):
    small = (case for case in built_in_cases(name) if not case.slow and case.path.stem != "large")
    prepared = max(small, key=lambda case: (len(case.inputs), case.probe)).prepare()
    for convention in arguments_read.rare:
        assert OPS[name].expect(prepared.arguments, Rules([convention])).keys() == prepared.truth.keys()


def test_scales_that_are_an_input_can_be_misread():
    op = OPS["weight_only_matmul"]
    arguments = op.bind(x=[[1, 1]], w=[[9, 9]], scale=[[2, 8]], block_size=1)
    assert op.expect(arguments, Rules.named("first-scale-for-all-channels"))["y"].value.tolist() == [[4]]
