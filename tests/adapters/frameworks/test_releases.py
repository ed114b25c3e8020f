"""What an older or a thinner environment lacks is `not_run`, with the reason. The versions are fakes on the path."""

import pytest

from qconform.results.stored import read_results
from support import qconform_here


def messages(locations, tmp_path, target, *cases):
    """For each case, why it was not run. Empty if it was judged."""
    python, chosen = locations[target.partition("/")[0]].python, [word for case in cases for word in ("--case", case)]
    options = "--python", python, "--target", target, "-n", 1, "--out", tmp_path / "out"
    qconform_here("run", *chosen, *options, env={"PYTHONPATH": str(tmp_path)})
    results = {result.case: result for result in read_results(tmp_path / "out").results}
    assert {result.verdict for result in results.values()} <= {"exact", "close", "convention", "not_run"}
    return [results[case].message for case in cases]


@pytest.mark.parametrize(
    ("target", "package", "version", "case", "oldest"),
    [
        ("onnxruntime/optimized", "onnxruntime", "1.17.3", "quantize/ties", "1.18"),
        ("onnxruntime/optimized", "onnxruntime", "1.18.1", "quantize_formats/int4-saturates", "1.19"),
        ("onnxruntime/optimized", "onnxruntime", "1.22.0", "kernels/linear-float-bias-per-channel", "1.23"),
        ("onnxruntime/optimized", "onnxruntime", "1.18.0", "quantize/ties", None),
        ("litert/reference", "ai_edge_litert", "1.0.1", "quantize/ties", "2.1"),
        ("litert/reference", "ai_edge_litert", "2.0.3", "kernels/largest-operands", "2.1"),
        ("litert/reference", "ai_edge_litert", "2.1.2", "quantize_formats/edges-uint4", "2.1.3"),
        ("litert/reference", "ai_edge_litert", "2.1.0rc1", "quantize/ties", None),
        ("torch/torchao", "torch", "2.8.0+cu128", "quantize/ties", "2.10"),
    ],
)
def test_an_old_release_runs_or_names_the_oldest_that_does(locations, tmp_path, target, package, version, case, oldest):
    (described := tmp_path / f"{package}-{version}.dist-info").mkdir()
    (described / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
    [message] = messages(locations, tmp_path, target, case)
    assert message.endswith(f"{oldest} or later, and this is {version}") if oldest else not message


def test_without_torchao_the_ops_of_torch_itself_run(locations, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['torchao'] = None\n")
    cases = "quantize/ties", "fake_quantize/ties", "look_alikes/lsq-below-half", "observers/minmax-worked"
    assert messages(locations, tmp_path, "torch/pt2e", *cases) == ["", "", "", "torchao is not installed"]
