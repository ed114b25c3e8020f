"""`qconform port` on every pair of the real frameworks."""

from itertools import combinations

import pytest

from qconform.port.answer import answer
from qconform.port.end_to_end import passages
from qconform.port.networks import OPS_IN_NETWORKS, convolutional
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


def size(case):
    return sum(values.size for values in case.with_inputs().inputs.values())


@pytest.fixture(scope="module")
def cases(thorough):
    """Without --thorough: a blocked case, and the smallest ordinary one of every third op outside the networks."""
    every = [case for case in loader.built_in_cases() if not (case.op.staged or case.slow)]
    if thorough:
        return every
    ordinary = (case for case in every if case.ordinary and case.op.name not in (*OPS_IN_NETWORKS, "observe_sync"))
    smallest = {case.op: case for case in sorted(ordinary, key=size, reverse=True)}
    blocked = next(case for case in every if case.op.name == "dequantize" and case.params.get("block_size"))
    return [blocked, *list(smallest.values())[::-3]]


@pytest.mark.parametrize("pair", list(combinations(frameworks_here(), 2)), ids="-".join)
def test_every_pair_gets_an_answer(shared, cases, thorough, monkeypatch, pair):
    if not thorough:
        monkeypatch.setattr("qconform.repro.shrink._TRIALS", 4)
    for source, destination in [pair, pair[::-1]][: 1 + thorough]:
        sides = Sides(shared, frameworks()[source].targets, frameworks()[destination].targets)
        found = answer(sides, cases, lambda done, op: None)
        both = any(pairing.ran for case in cases if (pairing := sides.pair(case.with_inputs())))
        assert both == (" on both)" in "\n".join(found.lines))
        assert found.compared >= both


def test_a_network_runs_from_end_to_end_on_two_runtimes(shared):
    sides = Sides(shared, frameworks()["torch"].targets, frameworks()["onnxruntime"].targets)
    for passage in passages(sides, convolutional(0), OPS_IN_NETWORKS):
        assert (passage.halted, passage.left_out, passage.onward[-1].elements) == ("", [], 1000)


def test_blocked_scales_from_the_command_line(locations, thorough):
    if not thorough:
        pytest.skip("needs --thorough; the tests of port on fake targets have blocked scales too")
    done = qconform("port", "torch", "onnxruntime", "--op", "quantize")
    assert done.returncode == 0, done.stderr
    assert "only torch/x86: multiply-by-reciprocal" in done.stdout
