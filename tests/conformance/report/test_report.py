"""The HTML report, in a real browser."""

import pytest
from msgspec.structs import replace

from qconform.report.html import write_html
from qconform.results.records import (
    Cause,
    Flaw,
    Inspection,
    LayerResult,
    ModelResult,
    Plot,
    Result,
    Results,
    TargetInfo,
    Worst,
    as_kind,
)
from support import require_program

HOSTILE = "</script><img src=x onerror=\"document.title='run'\">"
BASE = Result(case="a/fine", op="quantize", target="one/x", device="cpu", verdict="exact", api="one.quantize")
WRONG = replace(BASE, worst=Worst("y", [1], 2, 3), mismatches=1, elements=4, bound=0.0)
PLOTS = [
    Plot("steps", "staircase", "x", [0.4, 0.5, 0.6], {"expected": [0, 0, 1], "actual": [0, 1, "nan"]}),
    Plot("bars", "errors", "steps", [0, 1], {"count": [3, 1]}),
]
RESULTS = [
    BASE,
    replace(WRONG, case="a/tie", verdict="convention", explanation=["ties-away"], plots=PLOTS),
    replace(WRONG, case="a/big", verdict="deviates", explanation=["no-zero-point"], elements=400),
    replace(WRONG, case="a/small", verdict="deviates", explanation=["no-zero-point"]),
    replace(BASE, case=f"a/{HOSTILE}", verdict="error", message=HOSTILE, stderr=HOSTILE),
    replace(BASE, target="two", verdict="unsupported", message="no such op"),
    as_kind(ModelResult, BASE, case="a/built", target="two", native=False, metrics={"sqnr": 31.5}),
    replace(BASE, case="a/gone", target="two", verdict="not_run", message="no GPU"),
]
CAUSES = {"ties-away": Cause("Ties round away.", False), "no-zero-point": Cause("The zero point is lost.", True)}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = require_program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    problems = []

    def open_report(results=RESULTS, address="", complete=True, models=(), **context):
        targets = {name: TargetInfo(framework=name, version="1.0", cpu="Some CPU") for name in ("one/x", "two")}
        run = Results(complete=complete, targets=targets, causes=CAUSES, models=list(models), results=results)
        write_html(run, tmp_path / "r.html")
        page = browser.new_page(offline=True, **context)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))
        page.goto((tmp_path / "r.html").as_uri() + address)
        return page

    yield open_report
    assert not problems


def count(page, wanted):
    page.get_by_text(wanted, exact=True).wait_for()
    return page.locator("#list .row").count()


def test_it_opens_with_one_finding_a_cause_faults_first_each_with_its_smallest_example(show):
    cards = show().locator(".finding").all_text_contents()
    assert len(cards) == 3
    assert all(text in cards[0] for text in ("no-zero-point", "The zero point is lost.", "a/small", "2 results"))
    assert "ties-away" in cards[-1]


def test_the_matrix_drills_down_to_a_case(show):
    page = show()
    page.locator("#matrix a.cell").first.click()
    assert count(page, "5 of 8 results") == 5
    page.locator(".row summary", has_text="a/tie").click()
    page.locator(".row dl").wait_for()
    text = page.locator(".row[open]").inner_text()
    for part in (
        "expected 2, got 3",
        "must be equal",
        "one.quantize",
        "Some CPU",
        "qconform repro a/tie --target one/x",
    ):
        assert part in text
    assert page.locator(".row[open] svg").count() == 2


def test_filters_search_and_links(show):
    page = show()
    page.select_option("[name=verdict]", "deviates")
    assert count(page, "2 of 8 results") == 2
    page.fill("[name=q]", "SMALL")
    assert count(page, "1 of 8 results") == 1
    assert count(show(address="#" + page.url.partition("#")[2]), "1 of 8 results") == 1
    linked = show(address="#case=a%2Ftie&on=one%2Fx")
    assert "Ties round away." in linked.locator(".row[open] dl").inner_text()


def test_names_and_messages_stay_text(show):
    page = show(address="#verdict=error")
    page.locator(".row summary").click()
    assert page.locator(".row dl").inner_text().count(HOSTILE) >= 2
    assert (page.locator("img").count(), page.title()) == (0, "qconform report")


def test_what_did_not_pass_says_so_in_words(show):
    page = show(complete=False)
    assert page.locator("#matrix td").last.inner_text().split("\n") == [
        "1 exact",
        "1 unsupported",
        "1 not run",
        "not native",
    ]
    assert "incomplete" in page.get_by_role("alert").inner_text()


def test_it_fits_a_narrow_screen_and_follows_a_dark_theme(show):
    page = show(address="#case=a%2Ftie", viewport={"width": 360, "height": 700}, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 20, 26)"


def test_a_hundred_thousand_results_are_searchable_without_being_drawn(show):
    page = show([replace(RESULTS[number % 4], case=f"many/case-{number}") for number in range(100_000)])
    assert count(page, "100,000 of 100,000 results") == 100
    assert page.evaluate("document.querySelectorAll('*').length") < 2000
    page.fill("[name=q]", "case-99999")
    assert count(page, "1 of 100,000 results") == 1


def test_a_model_leads_with_its_first_deviation_and_plots_its_layers(show):
    model = Inspection(model="m.onnx", environment="two", command=["inspect"], inputs="1 sample", float_model="f.onnx")
    layer = as_kind(
        LayerResult, BASE, target="two", command=model.command, metrics={"sqnr_alone": 31.5, "sqnr_accumulated": 20}
    )
    wrong = replace(layer, verdict="deviates", explanation=["no-zero-point"], known=True)
    layers = [replace(layer, case="m/z"), replace(wrong, case=f"m/{HOSTILE}"), replace(wrong, case="m/a")]
    layers.append(replace(layer, case="m/sin", verdict="not_run", flaws=[Flaw("float-island", HOSTILE, "")]))
    page = show(layers, models=[model])
    assert page.locator(".point strong").first.inner_text().startswith(f"First layer that deviates: {HOSTILE}")
    assert page.locator(".layers .name").all_inner_texts() == ["z", HOSTILE, "a", "sin"]
    assert page.locator(".model circle").count() == 8
    assert page.locator(".model").get_by_text("Checked 3 of 4 layers (75%)").count() == 1
    page.locator(".layers").get_by_text("a", exact=True).click()
    assert count(page, "1 of 4 results") == 1
