"""What the author of an adapter is told of each op."""

import inspect
import runpy

import pytest

from qconform.reference.core.registry import OPS
from qconform.results.stored import read_results
from qconform.spec.keywords import Description
from support import TESTS, qconform_here

SINGLE = sorted(name for name, op in OPS.items() if not op.staged)


@pytest.mark.parametrize("op", SINGLE)
def test_every_keyword_has_a_meaning(op):
    described = Description.of(op)
    silent = [
        item.name for item in described.keywords if not item.meaning and f"`{item.name}`" not in described.definition
    ]
    assert not silent, "name them in the op's docstring, or in conformance/spec/keywords.toml"


def test_the_page_of_keywords_is_current():
    page = (TESTS.parent / "docs/keywords.md").read_text(encoding="utf-8")
    assert qconform_here("describe").stdout == page, "run: qconform describe > docs/keywords.md"


def test_a_drafted_adapter_takes_every_keyword_and_passes_nothing_until_it_is_filled_in(tmp_path):
    assert qconform_here("draft-adapter", *SINGLE, "--out", "chip.py", cwd=tmp_path).returncode == 0
    functions = runpy.run_path(tmp_path / "chip.py")
    for op in SINGLE:
        assert list(inspect.signature(functions[op]).parameters) == ["call", *OPS[op].signature.parameters, "others"]

    run = "run", "--target", "chip.py", "--case", "quantize/ties", "--out", "out"
    assert qconform_here(*run, cwd=tmp_path).returncode == 2
    assert [(r.verdict, r.not_yet) for r in read_results(tmp_path / "out").results] == [("unsupported", True)]

    head, start, rest = (
        (tmp_path / "chip.py").read_text().partition('    implemented_if(False, "call a kernel for quantize")')
    )
    (tmp_path / "chip.py").write_text(f"{head}    return {{'y': (x / scale).round() + zero_point}}\n{start}{rest}")
    assert qconform_here(*run, cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [(["qlinaer"], "qlinear"), (["qadd", "--out", "mine.py"], "mine.py"), (["qadd", "--out", "torch.py"], "framework")],
)
def test_a_draft_is_refused_with_the_reason_and_overwrites_nothing(tmp_path, words, message):
    (tmp_path / "mine.py").write_text("mine")
    done = qconform_here("draft-adapter", *words, cwd=tmp_path)
    assert (done.returncode, message in done.stderr, (tmp_path / "mine.py").read_text()) == (2, True, "mine")
