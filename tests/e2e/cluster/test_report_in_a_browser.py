"""The report as a real browser shows it, with no network."""

import shutil

import pytest

import mentee
from tests.support.reports import HOSTILE, write_run


def test_it_draws_its_curves_asks_for_nothing_and_runs_nothing(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    for seed in range(3):
        write_run(tmp_path / "runs" / f"{HOSTILE}{seed}", [seed, 2 * seed, 9], seed, note=HOSTILE)
    write_run(tmp_path / "runs" / "other", [3, 4], note="plain")
    address, noticed = mentee.report(tmp_path / "runs", output=tmp_path / "report.html").as_uri(), []
    with playwright.sync_playwright() as driver:
        nowhere = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page = driver.chromium.launch(executable_path=chromium, args=nowhere).new_page(offline=True)
        for event in ("request", "dialog", "console", "pageerror"):
            page.on(event, lambda what: noticed.append(getattr(what, "url", what)))
        page.goto(address)
        page.locator("summary").first.click()
        assert page.locator(".run").first.inner_text() == f"{HOSTILE}0"
        assert (noticed, page.locator("img").count()) == ([address], 0)
        assert [plot.bounding_box()["height"] > 200 for plot in page.locator("svg").all()] == [True] * 3
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
