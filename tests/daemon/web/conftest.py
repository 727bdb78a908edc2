import re

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


@pytest.fixture
def page(program):
    """Fails the test after any error in its console, or a request to another host."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page, faults, hosts = browser.new_page(viewport={"width": 1180, "height": 800}), [], set()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda request: hosts.add(request.url.split("/")[2].split("@")[-1]))
        yield page
        browser.close()
    # The browser itself reports each request to a daemon that is down.
    assert [text for text in faults if not re.search("ERR_CONNECTION|ERR_EMPTY", text)] == []
    assert len(hosts) == 1
