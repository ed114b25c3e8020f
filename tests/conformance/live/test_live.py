"""The parts of `qconform.live` that need no framework: statistics, the result, its files and its page."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace

from qconform import live
from qconform.adapters.live.contract import Unmatched, Weight
from qconform.adapters.live.folding import assign_norms
from qconform.live.comparison import Row
from qconform.live.statistics import Sums
from support import require_program

HOSTILE = "</td><img src=x onerror=\"document.title='run'\">"
SOUND = Row(
    name="conv",
    layer="conv",
    kind="quantized ConvReLU2d",
    float_layers=("conv", "bn", "relu"),
    elements=1200,
    sqnr=35.25,
    sqnr_alone=36.0,
    input_sqnr=30.0,
    max_abs_error=0.02,
    cosine=0.9998,
    clipped=0.0,
    step=0.04,
)
ROWS = (
    SOUND,
    replace(SOUND, name="culprit", layer="culprit", sqnr=5.0, sqnr_alone=4.0, clipped=0.25),
    replace(SOUND, name="victim", layer="victim", sqnr=2.0, input_sqnr=5.0),
    replace(SOUND, name="lstm[0]", layer="lstm", sqnr=math.inf, sqnr_alone=math.inf, clipped=None),
    replace(SOUND, name="lstm[1]", layer="lstm", kind=HOSTILE),
)
RESULT = live.Comparison(
    "shadow", "torch 2", 3, ROWS, (Unmatched("extra", "it has no original"),), ("Left in float: fc.",)
)
#: As format 1 stores it. It must open in every later release.
FORMAT_1 = """{"format": 1, "mode": "weights", "framework": "torch 2", "batches": 0,
"rows": [{"name": "fc.weight", "layer": "fc", "kind": "Linear", "float_layers": ["fc"], "elements": 4, "sqnr": "-inf",
          "sqnr_alone": null, "input_sqnr": null, "max_abs_error": "inf", "cosine": 0.5,
          "clipped": null, "step": null}],
"unmatched": [{"layer": "a", "reason": "b"}], "notes": ["c"]}"""


def summed(original, quantized, pieces=1):
    sums = Sums()
    for x, y in zip(*(np.array_split(np.float32(values), pieces) for values in (original, quantized)), strict=True):
        sums.add(x, y)
    return sums.sqnr, sums.max_abs_error, sums.cosine


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_streamed_statistics_are_those_of_all_the_values(size):
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=1000) * np.linspace(1, 50, 1000) * size)
    y = np.float32(x + rng.normal(size=1000) * size)
    a, b = np.float64(x), np.float64(y)
    norm = np.linalg.norm
    expected = 20 * np.log10(norm(a) / norm(a - b)), np.abs(a - b).max(), a @ b / norm(a) / norm(b)
    assert summed(x, y, pieces=7) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("original", "quantized", "expected"),
    [
        ([0, 0], [0, 0], (math.inf, 0, 1)),
        ([0, 0], [1, 0], (-math.inf, 1, 0)),
        ([1, 0], [0, 0], (0, 1, 0)),
        ([-math.inf, 10], [-math.inf, 9], (20, 1, 1)),
        ([1, 1], [math.inf, 1], (-math.inf, math.inf, math.nan)),
        ([math.nan, 1], [math.nan, 1], (math.nan,) * 3),
    ],
)
def test_zeros_infinities_and_nan(original, quantized, expected):
    assert summed(original, quantized, pieces=2) == pytest.approx(expected, nan_ok=True)


def test_a_batch_norm_goes_to_the_layer_that_it_explains():
    rng = np.random.default_rng(0)
    weights = [Weight(rng.normal(size=(4, 9))) for _ in range(3)]
    norms = {3: rng.uniform(1, 3, 4), 4: rng.uniform(1, 3, 4)}
    layers = {0: (weights[0], weights[0].folded(norms[4])), 1: (weights[1], weights[1].folded(norms[3]))}
    assert assign_norms({**layers, 2: (weights[2], weights[2])}, norms) == {0: 4, 1: 3}
    untrained = {place: (weight, weight) for place, weight in zip((0, 1, 3), weights, strict=True)}
    assert assign_norms(untrained, {2: np.ones(4)}) == {1: 2}


def test_only_a_spoiled_input_excuses_a_layer_and_nan_is_the_worst():
    assert [row.name for row in RESULT.suspects()] == ["culprit"]
    assert RESULT.suspects(below=3) == []
    assert replace(RESULT, rows=(replace(SOUND, sqnr=2.0),)).suspects()
    broken = replace(RESULT, rows=(*ROWS, replace(SOUND, name="nan", sqnr_alone=math.nan)))
    assert [row.name for row in broken.suspects()] == ["nan", "culprit"]


def test_rows_by_name():
    assert RESULT["lstm[1]"] is ROWS[4]
    for name, message in [("lstm", r"choose from lstm\[0\]"), ("extra", "it has no original"), ("cnv", "did you mean")]:
        with pytest.raises(KeyError, match=message):
            RESULT[name]


def test_the_table():
    lines = [" ".join(line.split()) for line in str(RESULT).splitlines()]
    assert "! culprit quantized ConvReLU2d 5.0 4.0 30.0 0.02 0.99980 25.00%" in lines
    assert "lstm[0] quantized ConvReLU2d exact exact 30.0 0.02 0.99980 -" in lines
    assert "extra: it has no original" in lines
    assert "Below 20 dB: culprit. Layer culprit clips 25.00%" in " ".join(lines)
    assert str(replace(RESULT, rows=())).endswith("Nothing could be compared.")


@pytest.mark.parametrize(
    ("changes", "advice"),
    [({}, "only rounds"), ({"max_abs_error": 3.0}, "suspect the kernel"), ({"max_abs_error": math.nan}, "not finite")],
)
def test_the_advice_follows_the_figures(changes, advice):
    assert advice in " ".join(str(replace(RESULT, rows=(replace(SOUND, sqnr_alone=9.0, **changes),))).split())


def test_json_is_strict_and_reads_back(tmp_path):
    path = tmp_path / "new" / "shadow.json"
    document = json.loads(RESULT.to_json(path), parse_constant=pytest.fail)
    assert (document["format"], document["rows"][3]["sqnr"]) == (1, "inf")
    assert live.Comparison.from_json(path) == RESULT
    with pytest.raises(OSError, match="cannot write"):
        RESULT.to_json(tmp_path)


def test_stored_files(tmp_path):
    path = tmp_path / "old.json"
    path.write_text(FORMAT_1)
    assert json.loads(live.Comparison.from_json(path).to_json()) == json.loads(FORMAT_1)
    for text, message in [
        (FORMAT_1.replace('t": 1', 't": 2'), "upgrade qconform"),
        (FORMAT_1[:50], "not a whole JSON"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            live.Comparison.from_json(path)


def test_the_page_needs_nothing_else_and_shows_names_as_text(tmp_path):
    from playwright.sync_api import sync_playwright

    RESULT.to_html(tmp_path / "shadow.html")
    requests = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=require_program("chromium", "chromium-browser", "google-chrome")
        )
        page = browser.new_page(offline=True, viewport={"width": 380, "height": 700})
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "shadow.html").as_uri())
        assert page.locator("tr.suspect th").all_inner_texts() == ["✗ culprit"]
        assert HOSTILE in page.locator("#rows").inner_text()
        assert "it has no original" in page.locator("#unmatched").inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert len(requests) == 1


def test_what_is_not_a_pair_of_models():
    torch_model, paddle_model = (
        type(name, (), {"__module__": at})() for at, name in [("torch.nn", "Module"), ("paddle", "Layer")]
    )
    with pytest.raises(ValueError, match="a torch model and quantized_model a paddle model; pass two of one"):
        live.compare_weights(torch_model, paddle_model)
    with pytest.raises(ValueError, match=r"quantized_model: a str is not a model.*qconform inspect"):
        live.compare_weights(torch_model, "model.tflite")


def test_importing_it_imports_no_adapter_of_a_framework():
    code = "import sys, qconform.live; print([name for name in sys.modules if 'adapters.frameworks' in name])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
