"""`qconform port` on every pair of the real frameworks."""

from itertools import permutations

import pytest

from qconform.port.answer import answer
from qconform.port.networks import OPS_IN_NETWORKS
from qconform.port.sides import Sides
from qconform.results.known import Known
from qconform.run.session import Session
from qconform.spec import loader
from qconform.targets.manifest import frameworks
from support import frameworks_here, qconform


class Remembering:
    """Asks each target each question once, however many pairs it is part of."""

    def __init__(self, executor):
        self.info, self._executor, self._replies = executor.info, executor, {}

    def execute(self, prepared, target):
        key = prepared.fingerprint, target
        if key not in self._replies:
            self._replies[key] = self._executor.execute(prepared, target)
        return self._replies[key]


@pytest.fixture(scope="module")
def shared(session):
    return Session(session.settings, Known(), Remembering(session.executor))


@pytest.fixture(scope="module")
def cases(thorough):
    """Without --thorough: a blocked case, and an ordinary one of each op that the networks do not have."""
    every = [case for case in loader.built_in_cases() if not (case.op.staged or case.slow)]
    if thorough:
        return every
    ordinary = {case.op.name: case for case in reversed(every) if case.ordinary}
    blocked = next(case for case in every if case.op.name == "dequantize" and case.params.get("block_size"))
    return [blocked, *(case for op, case in ordinary.items() if op not in OPS_IN_NETWORKS)]


@pytest.mark.parametrize(("source", "destination"), permutations(frameworks_here(), 2))
def test_every_pair_gets_an_answer(shared, cases, source, destination):
    sides = Sides(shared, frameworks()[source].targets, frameworks()[destination].targets)
    found = answer(sides, cases, lambda done, op: None)
    both = any(pairing.ran for case in cases if (pairing := sides.pair(case.with_inputs())))
    assert found.compared == both == (" on both)" in "\n".join(found.lines))


def test_blocked_scales_and_whole_networks_from_the_command_line(locations):
    done = qconform("port", "torch", "onnxruntime", "--op", "quantize", "--op", "qlinear")
    assert done.returncode == 0, done.stderr
    assert "a CNN, 20 layers" in done.stdout
    assert "not measured" not in done.stdout
    assert "only torch/x86: multiply-by-reciprocal" in done.stdout
