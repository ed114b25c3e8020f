"""Which faults could get a wrong name: those that equal some convention on some case.

Learning a dialect that fits nothing takes seconds, so the judge is tested where it can go wrong.
"""

import functools

from faults.judging import TARGET, InProcess, prepared_cases, size
from qconform.judge.search import NONE, Observation, neighbours
from qconform.reference.core.compare import count_misses
from qconform.reference.core.rules import RecordingRules
from qconform.spec.case import digest

SMALL = 3000


@functools.cache
def conventional_outputs(prepared):
    """The outputs under each convention, alone and with each one that it brings into play, where they differ."""
    distinct, pending = {}, [((), set())]
    for choice, familiar in pending:
        rules = RecordingRules(choice)
        outputs = prepared.case.op.expect(prepared.arguments, rules)
        distinct.setdefault(digest({name: output.value for name, output in outputs.items()}), outputs)
        if len(choice) < 2:
            conventions = (convention for step in rules.consulted - familiar for convention in step.conventions)
            pending += [((*choice, convention), rules.consulted) for convention in conventions]
    return list(distinct.values())[1:]


def _fits_a_model(observation):
    """What a convention predicts of a whole model depends on what the target reported of it."""
    singles = list(neighbours([observation], NONE))
    familiar = observation.trial(NONE)[1]
    pairs = (pair for single in singles for pair in neighbours([observation], single, familiar))
    return any(observation.trial(choice)[0] == 0 for choice in (*singles, *pairs))


def looks_conventional(faulty):
    session = InProcess(faulty.implementation)
    for prepared in prepared_cases(faulty.op):
        if prepared.case.op.staged:
            observation = Observation(prepared, session.execute(prepared, TARGET).outputs)
            if observation.trial(NONE)[0] and _fits_a_model(observation):
                return True
        elif size(prepared) <= SMALL and session.judge(prepared).is_finding:
            judged = prepared.truth, session.execute(prepared, TARGET).outputs, prepared.case.tolerance
            if any(count_misses(outputs, *judged) == 0 for outputs in conventional_outputs(prepared)):
                return True
    return False
