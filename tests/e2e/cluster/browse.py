"""Signs in to the Ray dashboard in a real browser, and saves each page's text and picture in the current folder.

Its argument is JSON: for each page's name, the URL, the selectors of any things to click, and of one to wait for.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

_KEEP_TO_ITSELF = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def main(pages):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_KEEP_TO_ITSELF)
        page = browser.new_page(viewport={"width": 1500, "height": 800})
        page.set_default_timeout(180_000)
        page.goto(next(iter(pages.values()))[0])
        page.get_by_label("Authentication Token", exact=True).fill(os.environ["RAY_AUTH_TOKEN"])
        page.keyboard.press("Enter")
        page.get_by_role("dialog").wait_for(state="detached")
        for name, (url, *buttons, sign) in pages.items():
            page.goto(url)
            page.reload()
            for button in buttons:
                page.locator(button).click()
            page.locator(sign).first.wait_for()
            Path(f"{name}.txt").write_text(page.inner_text("body"))
            page.screenshot(path=f"{name}.png")


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
