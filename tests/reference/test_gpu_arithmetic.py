"""What the CUDA kernels compute has names, and is known. The kernels are NumPy transcriptions: no GPU runs here."""

import functools

import numpy as np
import pytest

from cuda_kernels import of_onnxruntime, of_tensorflow, of_torch
from faults.judging import InProcess, known, prepared_cases
from faults.plain.base import wide
from faults.plain.quantize import Quantize
from qconform.base.files import BUILT_IN, read_toml
from qconform.base.names import covers
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import Rules
from qconform.results.outcome import settle
from qconform.results.records import DIFFERED, PASSED, TargetInfo
from qconform.results.reply import Reply
from qconform.run.executor import Settings
from qconform.run.session import Session
from qconform.targets.manifest import select_targets

KERNELS = {
    ("torch/x86", "quantize"): of_torch.Quantize,
    ("torch/x86", "dequantize"): of_torch.Dequantize,
    ("torch/x86", "requantize"): of_torch.Requantize,
    ("torch/x86", "fake_quantize"): of_torch.FakeQuantize,
    ("torch/x86", "lsq"): of_torch.Lsq,
    ("torch/x86", "observe_minmax"): of_torch.Observer,
    ("torch/x86", "observe_ema"): of_torch.Observer,
    ("torch/fused", "fake_quantize"): of_torch.FusedFakeQuantize,
    ("torch/fused", "observe_ema"): of_torch.FusedObserver,
    ("tensorflow/eager", "fake_quantize"): of_tensorflow.FakeQuantize,
    ("tensorflow/eager", "lsq"): of_tensorflow.LearnedRange,
    ("onnxruntime/unoptimized", "quantize"): of_onnxruntime.Quantize,
    ("onnxruntime/unoptimized", "dequantize"): of_onnxruntime.Dequantize,
    ("onnxruntime/unoptimized", "fake_quantize"): of_onnxruntime.FakeQuantize,
}


class Transcribed(Session):
    def __init__(self, kernel):
        super().__init__(Settings({}, "cuda"), known(), source=self)
        self.kernel = kernel

    def info(self, framework):
        return TargetInfo(framework=framework.name, device="cuda", version=framework.manifest.version)

    def execute(self, prepared, target):
        call = self.kernel(**prepared.arguments)
        return Reply("ok", api=call.api, outputs=call.outputs()) if call.api else Reply("unsupported")


@functools.cache
def judged(target, op):
    session, [chosen] = Transcribed(KERNELS[target, op]), select_targets([target])
    cases = prepared_cases(op)
    return settle([session.assess(case, chosen, session.execute(case, chosen), whole=False) for case in cases])


@pytest.mark.parametrize(("target", "op"), KERNELS)
def test_every_difference_of_a_kernel_has_one_name_and_is_known(target, op):
    ran = [result for result in judged(target, op) if result.verdict in (*PASSED, *DIFFERED)]
    assert len(ran) > 50
    doubtful = (r for r in ran if r.is_finding and (r.is_new or not r.explanation or r.alternatives or r.contradicted))
    assert not {result.case: result.explanation for result in doubtful}


def test_every_entry_is_marked_as_read_from_source_and_borne_out_by_a_kernel():
    for entry in read_toml(BUILT_IN / "known" / "cuda.toml")["known"]:
        assert (entry["device"], entry["from_source"]) == ("cuda", True)
        for op in np.ravel(entry["op"]):
            [target, *_] = (name for name, own in KERNELS if own == op and covers(np.ravel(entry["target"])[0], name))
            assert any(entry["cause"] in result.explanation for result in judged(target, op)), entry


@pytest.mark.parametrize("op", ["fake_quantize", "lsq"])
def test_a_half_added_after_the_multiply_add_is_told_from_one_added_in_it(op):
    named = {name for result in judged("tensorflow/eager", op) for name in result.explanation}
    assert {"fused-multiply-add", "round-by-adding-half"} <= named
    assert "half-added-in-multiply-add" not in named


def test_the_order_of_a_sum_stays_within_the_bound_and_needs_no_name():
    assert any(result.verdict == "close" and result.worst.output == "dscale" for result in judged("torch/x86", "lsq"))


class InFloat64(Quantize):
    def steps(self, x, scale):
        return wide(x) / wide(scale)


class ByThePythonFloat(InFloat64):
    def scales(self):
        return super().scales() if self.float8 or self.block_size else self.spread(wide(self.scale))


@pytest.mark.parametrize(
    ("kernel", "name"), [(InFloat64, "divided-in-float64"), (ByThePythonFloat, "divided-by-float64-scale")]
)
def test_an_adapter_that_only_divides_in_float64_has_every_result_explained(kernel, name):
    session = InProcess(lambda **arguments: kernel(**arguments).outputs())
    found = settle(list(session.findings(prepared_cases("quantize"), explain=True)))
    assert len(found) >= 98
    assert {result.verdict for result in found} == {"convention"}
    for result in found:
        assert result.explanation == ["divided-in-float64" if result.params.get("block_size") else name], result.case
        assert not result.alternatives


@pytest.mark.parametrize(
    ("name", "zero_point", "x", "codes"),
    [
        ("int32-saturates-then-wraps", 0, [3e9, -3e9], [127, -128]),
        ("int32-saturates-then-wraps", 127, [2**31 - 128, 2**31, -np.inf], [127, -128, -128]),
        ("int32-saturates-then-wraps", -128, [128 - 2**31, -(2**31), np.inf], [-128, 127, 127]),
        ("int64-saturates-then-wraps", 1, [3e9, 2**63, -np.inf], [127, -128, -128]),
        ("int64-saturates-then-wraps", -1, [-3e9, -(2**63), np.inf], [-128, 127, 127]),
    ],
)
def test_a_sum_wraps_exactly_where_the_integer_overflows(name, zero_point, x, codes):
    arguments = OPS["quantize"].bind(x=np.float32(x), scale=1.0, zero_point=zero_point, dtype="int8")
    assert OPS["quantize"].expect(arguments, Rules.named(name))["y"].value.tolist() == codes
