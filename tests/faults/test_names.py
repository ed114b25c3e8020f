"""A fault gets its own name or none, from the real judge with a dialect learned from the probes."""

import itertools

import pytest

from faults.catalogue import CATALOGUE
from faults.inferred import FORMULAS, NAMES
from faults.judging import InProcess, prepared_cases
from faults.look_alikes import looks_conventional
from qconform.results.outcome import settle

KNOWN = [faulty for faulty in CATALOGUE if faulty.named]
UNKNOWN = [faulty for faulty in CATALOGUE if not faulty.named and faulty.fault not in {*NAMES, *FORMULAS}]

#: Without `--thorough`: one op of each known fault, and an unknown fault for each reason to withhold a name.
QUICK = {str(faulty) for faulty in {faulty.change: faulty for faulty in KNOWN}.values()} | {
    "qmul/zero-points-swapped",  # the nearest dialect leaves most of the probes' differences
    "qconcat/equal-scales-copied",  # the probes contradict what fits a small case
    "quantize/epsilon-added-to-scale",
    "fold_bn/folded-along-inputs",  # the name is true of some cases only
}


def findings(faulty, thorough):
    if not thorough and str(faulty) not in QUICK:
        pytest.skip("needs --thorough")
    found = InProcess(faulty.implementation).findings(prepared_cases(faulty.op), explain=True)
    return settle(list(itertools.islice(found, None if thorough else 12)))


def test_the_listed_faults_exist():
    assert set(map(str, CATALOGUE)) >= QUICK


@pytest.mark.parametrize("faulty", KNOWN, ids=str)
def test_a_fault_that_is_a_convention_gets_its_name(faulty, thorough):
    results = findings(faulty, thorough)
    assert results
    assert not {r.case: r.explanation for r in results if [faulty.named] not in (r.explanation, *r.alternatives)}


@pytest.mark.parametrize("faulty", UNKNOWN, ids=str)
def test_any_other_fault_is_unexplained(faulty, thorough):
    """`tests/conformance/judge/inference` has those that the inference names."""
    if thorough and not looks_conventional(faulty):
        pytest.skip("it equals no convention on any small case")
    results = findings(faulty, thorough)
    assert not {result.case: result.explanation for result in results if not faulty.partly >= set(result.explanation)}
    assert any(result.verdict == "deviates" and not result.explanation for result in results)
