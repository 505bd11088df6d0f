"""The report in Chromium, opened from a file."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from ehrflow.report import render
from tests.conftest import unavailable
from tests.report_studies import finished

MARKUP = '</title></text></script><img src="pixel.png" onerror="alert(1)"> $x_1$ {{ 7 * 7 }} &amp;'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        unavailable("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def large():
    """80 diseases, of which two are too rare to show, and 6 pipelines with the floor."""
    names = [MARKUP, *(f"Disease {number}, with a name as long as some real ones have" for number in range(1, 80))]
    return finished([*range(177, 21, -2), 3, 0], (1.2, 1.0, 0.9, 0.8, 0.6, 0.5), floor=0.2, names=names)


@pytest.fixture(scope="module")
def report(large, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_text(render(large), encoding="utf-8")
    return path


@contextmanager
def opened(browser, path, width=1200):
    """On leaving, the page must have logged nothing and asked for nothing but itself."""
    with browser.new_page(viewport={"width": width, "height": 800}) as page:
        heard = []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda message: heard.append(str(message)))
        page.on("request", lambda request: heard.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert heard == [path.as_uri()]


def column(page, number):
    return page.eval_on_selector_all(
        "#by-disease tbody tr:not([hidden])", f"rows => rows.map(row => row.cells[{number}].firstChild.data.trim())"
    )


def test_it_is_small_and_names_nobody(report):
    assert report.stat().st_size < 5_000_000
    assert "MRN" not in report.read_text(encoding="utf-8")


def test_the_table_sorts_filters_and_switches(browser, report, large):
    aucs = sorted(f"{disease.auc:.3f}" for disease in large.runs[0].results.by_disease[:78])
    with opened(browser, report) as page:
        headings = page.locator("#by-disease thead th")
        assert column(page, 1) == [*reversed(aucs), "hidden", "\N{EN DASH}"]
        headings.nth(1).click()
        assert column(page, 1) == [*aucs, "hidden", "\N{EN DASH}"]
        headings.filter(has_text="New cases").click()
        assert column(page, 29) == [*map(str, range(177, 21, -2)), "<5", "0"]
        page.fill("#filter", "d07")
        assert column(page, 29) == ["163"]
        page.select_option("[data-switches=by-disease]", "ap")
        assert page.locator("#by-disease thead th:visible button").all_inner_texts()[1:8] == ["Average precision"] * 7


def test_the_reader_chooses_a_disease(browser, report):
    with opened(browser, report) as page:
        mean = page.locator("#roc [data-view]:visible").inner_html()
        page.locator("#roc select").select_option(index=5)
        assert page.locator("#roc [data-view]:visible").inner_html() != mean
        page.locator("#events select").select_option(index=9)
        assert "Earlier Disease 9," in page.locator("#events [data-view]:visible").inner_text()
        page.fill("#find-event", "disease 42,")
        assert page.locator(".map").first.locator("path:not(.faint)").count() == 5


def test_markup_in_a_name_stays_text(browser, report):
    with opened(browser, report) as page:
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
        for place in ("#by-disease", "#roc select", "#events table", ".map title", "#training svg"):
            assert MARKUP in page.locator(place).first.text_content()


def test_it_fits_a_phone(browser, report):
    with opened(browser, report, width=390) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_it_works_in_a_notebooks_frame(browser, tmp_path):
    (path := tmp_path / "notebook.html").write_text(finished([50, 60])._repr_html_(), encoding="utf-8-sig")
    with opened(browser, path) as page:
        frame = page.frame_locator("iframe")
        frame.get_by_role("link", name="By disease").click()
        frame.locator("#filter").fill("Disease 1")
        assert frame.locator("#by-disease tbody tr:visible").count() == 1
