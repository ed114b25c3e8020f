"""The default run passes each plain implementation, and catches each fault in it."""

import subprocess
import sys
from pathlib import Path

import pytest

from faults.catalogue import CATALOGUE
from faults.judging import InProcess, prepared_cases
from faults.plain import PLAIN, implementation
from qconform.reference.core.registry import OPS


def test_every_op_has_faults():
    assert {faulty.op for faulty in CATALOGUE} == set(PLAIN) == set(OPS)
    assert len({faulty.fault for faulty in CATALOGUE}) == len({faulty.change for faulty in CATALOGUE}) >= 300


def test_the_faults_are_written_apart_from_the_reference():
    code = "import sys, faults.catalogue; sys.exit(any(name.startswith('qconform') for name in sys.modules))"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)


@pytest.mark.parametrize("op", PLAIN)
def test_the_plain_implementation_passes_every_case(op):
    assert not [(result.case, result.worst) for result in InProcess(implementation(op)).findings(prepared_cases(op))]


@pytest.mark.parametrize("faulty", CATALOGUE, ids=str)
def test_the_fault_is_caught(faulty):
    assert next(InProcess(faulty.implementation).findings(prepared_cases(faulty.op)), None)
