"""No legitimate convention is beyond rounding on everyday data, and the faults that are more than rounding are."""

import pytest

from faults.catalogue import CATALOGUE
from faults.judging import TARGET, InProcess, known, prepared_cases, size
from faults.plain import PLAIN
from qconform.judge.beyond import beyond_rounding
from qconform.judge.gross import is_gross
from qconform.judge.search import NONE, Observation, _compatible, is_faulty, names
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import RecordingRules
from qconform.targets.manifest import frameworks

SINGLE_OPS = [name for name, op in OPS.items() if not op.staged]
#: These are never more than a step off, and yet no rounding. Only a recurrence can drift as far by rounding.
TRUNCATIONS = {"cast-truncates", "shift-floors", "half-added-to-negatives-too", "top-code-unreachable"}


def legitimate_outputs(prepared):
    """Under each legitimate convention that a target has in this op, alone and with each that it brings into play."""
    seen = frozenset().union(*(known().hints(name, prepared.case.op.name) for name in frameworks()))
    pending = [(NONE, set())]
    for choice, familiar in pending:
        rules = RecordingRules(choice)
        outputs = prepared.case.op.expect(prepared.arguments, rules)
        yield choice, {name: output.value for name, output in outputs.items() if name in prepared.truth}
        if len(choice) < 2:
            added = (choice | {item} for step in rules.consulted - familiar for item in step.conventions)
            pending += [
                (other, rules.consulted)
                for other in added
                if other <= seen and not is_faulty(other) and _compatible(other)
            ]


@pytest.mark.parametrize("op", SINGLE_OPS)
def test_no_legitimate_convention_is_beyond_rounding_on_an_ordinary_case(op, thorough):
    ordinary = [prepared for prepared in prepared_cases(op) if prepared.case.ordinary]
    beyond = {}
    for prepared in ordinary if thorough else [item for item in ordinary[:1] if size(item) < 20_000]:
        for choice, outputs in legitimate_outputs(prepared):
            observation = Observation(prepared, outputs)
            if (
                observation.trial(NONE)[0]
                and (count := beyond_rounding(observation, choice))
                and not is_gross(observation, choice)
            ):
                beyond[" + ".join(names(choice))] = prepared.case.name, count
    assert not beyond


@pytest.mark.parametrize("op", [op for op in PLAIN if op in SINGLE_OPS])
def test_the_faults_that_are_more_than_rounding_are_beyond_it(op, thorough):
    missed = []
    for faulty in [faulty for faulty in CATALOGUE if faulty.op == op][:: 1 if thorough else 9]:
        session, is_more = InProcess(faulty.implementation), faulty.fault in TRUNCATIONS and "lstm" not in op
        for prepared in prepared_cases(op):
            reply = session.execute(prepared, TARGET)
            result = session.assess(prepared, TARGET, reply, explain=False, whole=False)
            if result.verdict == "deviates":
                if beyond_rounding(Observation(prepared, reply.outputs), NONE):
                    break
                is_more |= prepared.case.ordinary and (result.steps or 0) > 2 and faulty.fault not in TRUNCATIONS
        else:
            missed += [faulty.fault] * is_more
    assert not missed
