"""The report in Chromium, opened from a file."""

import io
import shutil
from contextlib import contextmanager
from xml.etree import ElementTree

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

from ehrflow.report.page import report_of
from tests.conftest import unavailable
from tests.report_studies import finished

MARKUP = '</title></text></script><img src="pixel.png" onerror="alert(1)"> $x_1$ {{ 7 * 7 }} &amp;'
POSITIVES = [150, 120, 90, *[*range(29, 10, -1)] * 3, 3, 0]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        unavailable("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def study():
    """Three diseases with charts, many without, and two too rare to show; two pipelines and the floor."""
    names = [MARKUP, *(f"Disease {number}, with a name as long as some real ones have" for number in range(1, 62))]
    return finished(POSITIVES, (2.0, 0.8), floor=0.2, names=names, data={"synthetic": True})


@pytest.fixture(scope="module")
def report(study):
    return report_of(study)


@pytest.fixture(scope="module")
def opened(browser, report, tmp_path_factory):
    (page_file := tmp_path_factory.mktemp("report") / "report.html").write_text(report.page, encoding="utf-8")

    @contextmanager
    def opening(path=page_file, width=1200, **options):
        """On leaving, the page must have logged nothing and asked for nothing but itself."""
        with browser.new_page(viewport={"width": width, "height": 800}, **options) as page:
            heard = []
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda message: heard.append(str(message)))
            page.on("request", lambda request: heard.append(request.url))
            page.goto(path.as_uri())
            yield page
            assert heard == [path.as_uri()]

    return opening


def column(page, number):
    script = f"rows => rows.map(row => row.cells[{number}].firstChild.textContent.trim())"
    return page.eval_on_selector_all("#by-disease tbody tr:visible", script)


def test_the_table_sorts_and_switches(opened, study):
    aucs = sorted(f"{disease.auc:.3f}" for disease in study.runs[0].results.by_disease[:60])
    with opened() as page:
        headings = page.locator("#by-disease thead th")
        assert column(page, 1) == [*reversed(aucs), "hidden", "\N{EN DASH}"]
        headings.filter(has_text="Events").click()
        assert column(page, 14) == [*map(str, sorted(POSITIVES[:60], reverse=True)), "<5", "0"]
        page.select_option("#metric", "ap")
        assert page.locator("#by-disease thead th:visible button").all_inner_texts()[1:4] == ["Average precision"] * 3
        assert page.locator("#by-disease tbody").inner_text().strip().count("\n") == 61  # It copies a line a row.


def test_a_search_finds_the_row_which_leads_to_its_depth(opened):
    with opened() as page:
        page.fill("#filter", "no such thing")
        assert "62 matches “no such thing”" in page.inner_text("#matches")
        page.fill("#filter", "d02")
        assert (column(page, 14), page.inner_text("#matches")) == (["90"], "1 of 62 shown.")
        page.locator("#by-disease tbody tr:visible td").first.click()
        shown = page.locator("#depth article:visible")
        assert shown.get_attribute("id") == page.input_value("#chosen") == "outcome-d02"
        for part in (
            "Highest\N{NO-BREAK SPACE}10%",
            "ROC curve",
            "Calibration: whether",
            "Subgroups",
            "Earlier Disease 2,",
        ):
            assert part in shown.text_content()
        page.fill("#find-event", "disease 42,")
        assert page.locator(".map").first.locator("path:not(.faint)").count() == 1


def test_a_disease_is_found_as_a_clinician_would_type_it(opened, tmp_path):
    names = {"108": "Heart failure", "109": "Acute cerebrovascular disease", "101": "Coronary heart disease"}
    study = finished([21, 22, 23], codes=list(names), names=list(names.values()))
    (path := tmp_path / "report.html").write_text(report_of(study).page, encoding="utf-8")
    with opened(path) as page:
        for typed in ("congestive heart failure", "CHF", "428.0", "I50.9", "failure, heart", "congest", "stroke"):
            page.fill("#filter", typed)
            assert column(page, 0) == [names["109" if typed == "stroke" else "108"]]


def test_downloads_are_the_files_of_the_folder(opened, report):
    def download(selector):
        with page.expect_download() as started:
            page.click(selector)
        return started.value.suggested_filename, started.value.path().read_text(encoding="utf-8-sig")

    def drawing(svg):
        return [(part.tag, part.attrib, part.text) for part in ElementTree.fromstring(svg).iter()]

    with opened() as page:
        assert download("#diseases a.download") == ("by-disease.csv", report.files["tables/by-disease.csv"])
        for name in ("d00-calibration", "cohort-flow"):
            file, svg = download(f"#figure-{name} button")
            assert (file, drawing(svg)) == (f"{name}.svg", drawing(report.files[f"figures/{name}.svg"]))
        assert 'grouping = "ccs"' in download("#repeat a.download")[1]


def test_the_keyboard_reaches_a_section_and_a_disease(opened):
    def focus():
        return page.evaluate("document.activeElement.id || document.activeElement.textContent")

    with opened() as page:
        for key in ("Tab", "Enter", "Tab"):
            page.keyboard.press(key)
        assert focus() == "filter"
        page.keyboard.type("d01")
        for _ in range(20):
            page.keyboard.press("Tab")
            if focus().startswith("Disease 1,"):
                break
        page.keyboard.press("Enter")
        assert focus() == "outcome-d01"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_and_charts_stand_out_from_the_page(opened, scheme):
    with opened(color_scheme=scheme) as page:
        for part in (page.locator("h1"), page.locator("#figure-d00-roc text", has_text="Found (sensitivity)")):
            greys = Image.open(io.BytesIO(part.screenshot())).convert("L")
            (darkest, lightest), paper = greys.getextrema(), max(greys.getcolors())[1]
            assert (paper < 60) == (scheme == "dark")
            assert lightest - darkest > 150


def test_it_fits_a_phone_where_names_stay_in_sight(opened):
    with opened(width=390) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.eval_on_selector("#diseases .scroll", "table => (table.scrollLeft = 300, table.scrollLeft)") == 300
        assert page.locator("#by-disease tbody th").first.bounding_box()["x"] == 16


def test_each_printed_page_has_the_caution_and_its_tables_headings(opened):
    with opened() as page:
        page.fill("#filter", "d02")
        pages = [" ".join(sheet.extract_text().split()) for sheet in PdfReader(io.BytesIO(page.pdf())).pages]
    assert all("Synthetic data." in text and "not a medical device" in text for text in pages)
    with_rows = [text for text in pages if "unclear" in text and "with a name as long" in text]
    assert len(with_rows) > 1
    assert all("By disease Synthetic data." in text and "Events" in text and "model1/" in text for text in with_rows)
    assert all(f"Disease {number}," in " ".join(with_rows) for number in range(1, 62))


def test_markup_in_a_name_stays_text(opened, report):
    assert "MRN" not in report.page
    with opened() as page:
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
        for place in ("#by-disease", "#chosen", "#d00-drivers", ".map title", "#training svg"):
            assert MARKUP in page.locator(place).first.text_content()


def test_it_works_in_a_notebooks_frame(opened, tmp_path):
    (path := tmp_path / "notebook.html").write_text(finished([20, 25])._repr_html_(), encoding="utf-8-sig")
    with opened(path) as page:
        frame = page.frame_locator("iframe")
        frame.get_by_role("link", name="By disease", exact=True).click()
        frame.locator("#filter").fill("Disease 1")
        assert frame.locator("#by-disease tbody tr:visible").count() == 1
