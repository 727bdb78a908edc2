"""Set SCREENSHOTS to a folder to keep the pictures of the page."""

import os
from pathlib import Path


def keep(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def fits_a_phone(page, name):
    size = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    page.wait_for_timeout(200)
    keep(page, f"{name}-phone")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size(size)
    page.emulate_media(color_scheme="light")
