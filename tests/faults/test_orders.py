"""A right implementation passes whatever the order of its sums, and whatever the seed."""

import pytest

from faults.judging import InProcess, prepared_cases, size
from faults.orders import REORDERED
from faults.plain import implementation

#: A case with more inputs than this gets one seed in fifty.
LARGE = 100_000


def seeded_cases(op, seeds):
    for first in prepared_cases(op):
        large = size(first) > LARGE
        for seed in range(seeds // 50 if large else seeds):
            prepared = first.case.prepare(seed) if seed else first
            if seed and prepared.fingerprint == first.fingerprint:
                break  # nothing in it is random
            yield seed, prepared


@pytest.mark.parametrize("op", REORDERED)
def test_sums_in_another_order_pass(op, thorough):
    sessions = {order.__name__: InProcess(implementation(op, order)) for order in REORDERED[op]}
    assert not [
        (order, seed, result.case, result.worst)
        for seed, prepared in seeded_cases(op, 100 if thorough else 2)
        for order, session in sessions.items()
        for result in session.findings([prepared])
    ]


def test_the_orders_round_differently():
    [prepared] = (each for each in prepared_cases("lsq") if each.case.id == "weights-of-a-layer")
    sums = {float(implementation("lsq", order)(**prepared.arguments)["dscale"]) for order in REORDERED["lsq"]}
    assert len(sums) >= 3
