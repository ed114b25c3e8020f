"""The HTML report, in a real browser."""

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from qconform.report import terms
from qconform.report.html import write_html
from qconform.results.records import (
    Cause,
    Flaw,
    Glimpse,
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
WRONG = replace(
    BASE, worst=Worst("y", [1], 2, 3), mismatches=1, elements=4, bound=0.0, inputs={"x": Glimpse([2, 2], [1, 2, 3, 4])}
)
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
    assert "x = [[1, 2], [3, 4]]" in cards[0]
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


def test_search_finds_an_op_by_its_name(show):
    page = show([*RESULTS, replace(BASE, case="b/other", op="qconv2d", api="conv")])
    page.fill("[name=q]", "qconv2d")
    assert count(page, "1 of 9 results") == 1


def filters(page):
    return {name: value for name, value in page.evaluate("[...new FormData(document.forms.filters)]") if value}


def test_the_address_and_the_filters_stay_in_step(show):
    page = show()
    page.select_option("[name=verdict]", "deviates")
    page.locator("[name=q]").press_sequentially("small")
    page.click("nav >> text=Dialects")
    assert page.url.endswith("#q=small&verdict=deviates")
    page.go_back()
    assert (count(page, "2 of 8 results"), filters(page)) == (2, {"verdict": "deviates"})
    page.go_back()
    assert (count(page, "8 of 8 results"), filters(page)) == (8, {})
    page.go_forward()
    assert (count(page, "2 of 8 results"), filters(page)) == (2, {"verdict": "deviates"})
    page.click("#clear")
    assert (count(page, "8 of 8 results"), page.url.partition("#")[2]) == (8, "cases")
    page.evaluate("location.hash = 'op=unheard-of'")
    assert (count(page, "0 of 8 results"), filters(page)) == (0, {"op": "unheard-of"})


def test_the_focus_goes_to_a_case_that_opens_and_returns_when_it_closes(show):
    page = show()
    link = page.locator(".example > a").first
    for close in (page.go_back, lambda: page.get_by_role("button", name="Close it").press("Enter")):
        link.press("Enter")
        summary = page.locator(".row summary", has_text="a/small")
        for _ in range(3):
            expect(summary).to_be_focused()
            page.keyboard.press("Enter")
        close()
        expect(link).to_be_focused()


def test_the_focus_survives_the_last_page_of_the_list(show):
    page = show([replace(BASE, case=f"many/case-{number}") for number in range(101)])
    page.locator("#more").press("Enter")
    expect(page.locator(".row summary").last).to_be_focused()


def test_two_targets_stand_side_by_side(show):
    one = [replace(result, digest="same") for result in RESULTS[:3]]
    two = [replace(one[0], target="two"), replace(one[0], target="two", case="a/tie", digest="other")]
    page = show(one + two, address="#compare=quantize&left=two&right=one%2Fx")
    assert "identical in 1 of the 2 cases that ran on both; 0 only on two and 1 only on one/x" in page.inner_text(
        "#sides"
    )
    assert page.locator("#sides tr", has_text="ties-away").first.inner_text().split() == ["ties-away", "–", "1"]  # noqa: RUF001
    page.select_option("[name=left]", "one/x")
    assert "1 only on one/x and 0 only on two" in page.inner_text("#sides")
    assert "left=one%2Fx" in page.url


def test_a_faulty_targets_dialect_is_filled_in(show):
    doubtful = replace(RESULTS[2], contradicted=True)
    page = show([doubtful, replace(WRONG, case="a/odd", verdict="deviates"), replace(BASE, target="two")])
    cells = [row.locator("td").all_inner_texts() for row in page.locator(".dialects tbody tr").all()]
    assert cells == [["✗\xa01?", ""], ["✗\xa01", ""], ["", "✓"]]


def test_each_word_is_explained_on_the_page(show):
    text = show().inner_text("main")
    for word in ("step", "probe", "dialect", "not native", "target"):
        assert terms.WORDS[word] in text
    for verdict in {result.verdict for result in RESULTS}:
        assert terms.VERDICTS[verdict] in text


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
