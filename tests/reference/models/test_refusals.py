"""Only the framework's own refusal of a mistake counts as one."""

import numpy as np
import pytest

from qconform.adapters.api import supported_if
from qconform.adapters.drivers.lifecycle import UNKNOWN, differ, refusal


def raising(error):
    def configure(mistaken):
        if mistaken:
            raise error

    return configure


def test_a_refusal_and_its_absence_are_results():
    assert refusal(raising(ValueError(f"{UNKNOWN} is no observer")), ValueError, UNKNOWN) == {"refused": 1}
    assert refusal(lambda mistaken: None, ValueError, UNKNOWN) == {"refused": 0}


@pytest.mark.parametrize("error", [KeyError(UNKNOWN), ValueError("shapes differ"), MemoryError()], ids=repr)
def test_any_other_exception_is_an_error(error):
    with pytest.raises(type(error)):
        refusal(raising(error), ValueError, UNKNOWN)


def test_an_exception_that_an_adapter_raises_itself_is_no_refusal():
    with pytest.raises(Exception, match=UNKNOWN):
        refusal(lambda mistaken: supported_if(not mistaken, UNKNOWN), Exception, UNKNOWN)


def test_refusing_the_right_setting_too_is_an_error():
    with pytest.raises(ValueError, match=UNKNOWN):
        refusal(lambda mistaken: int(UNKNOWN), ValueError, UNKNOWN)


@pytest.mark.parametrize("outputs", [[0.0, 0.0], [1.0, np.nan]])
def test_dead_outputs_prove_nothing_of_a_checkpoint(outputs):
    with pytest.raises(RuntimeError, match="prove nothing"):
        differ(np.array(outputs), np.array(outputs))
