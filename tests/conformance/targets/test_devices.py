"""Which replies may bear the name of a device. The adapters are fakes: this shows the policy, and no GPU."""

import sys

import pytest

from qconform.results.known import Known
from qconform.results.reply import Reply
from qconform.run.executor import Settings
from qconform.run.session import Session
from qconform.spec.loader import built_in_cases
from qconform.targets.devices import on_device
from qconform.targets.environments.locate import Location
from qconform.targets.manifest import select_targets

ADAPTER = """
import numpy as np

def start(device):
    return {{}}

def quantize(call, x, **params):
    for report in {reports!r}:
        call.ran_on(*report)
    return {{"y": np.rint(x)}}
"""


def run(tmp_path, device, *reports):
    (tmp_path / "mine.py").write_text(ADAPTER.format(reports=reports))
    [target] = select_targets([str(tmp_path / "mine.py")])
    [case] = (case for case in built_in_cases() if case.name == "quantize/ties")
    session = Session(Settings({"mine": Location(sys.executable)}, device), Known())
    try:
        return session.run(session.prepare(case), target)
    finally:
        session.close()


def test_a_result_names_the_device_of_each_stage(tmp_path):
    result = run(tmp_path, "cuda", ["cuda"], ["cuda", "loaded"])
    assert (result.verdict, result.device, result.devices) == ("exact", "cuda", {"op": "cuda", "loaded": "cuda"})


@pytest.mark.parametrize(
    ("device", "reports", "said"),
    [
        ("cuda", [["cpu"]], "op ran on cpu"),
        ("cuda", [["cuda"], ["cpu", "loaded"]], "loaded ran on cpu"),
        ("cuda", [["cuda"], ["cpu"], ["cuda"]], "op ran on cpu"),
        ("cpu", [["cuda"]], "op ran on cuda"),
    ],
)
def test_right_numbers_from_another_device_are_an_error(tmp_path, device, reports, said):
    result = run(tmp_path, device, *reports)
    assert (result.verdict, result.is_new) == ("error", True)
    assert result.message == f"--device {device} was asked for, but {said}"


def test_an_outside_adapter_need_only_accept_the_device(tmp_path):
    result = run(tmp_path, "cuda")
    assert (result.verdict, result.devices) == ("exact", {})


def test_a_built_in_adapter_must_give_evidence_of_the_gpu():
    [target] = select_targets(["torch/x86"])
    assert "no evidence" in on_device(Reply("ok"), target, "cuda").message
    assert on_device(Reply("ok"), target, "cuda").status == "error"
    assert on_device(Reply("ok"), target, "cpu").status == "ok"
    assert on_device(Reply("unsupported"), target, "cuda").status == "unsupported"
