"""The status page is tested in headless Chromium, against real servers."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.packing import write_files
from tests.ui.actions import ECHO

QUIET = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update")

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a server's page. Afterwards, nothing may have gone wrong but the `expected` requests."""
    context, problems = browser.new_context(), []

    def visit(server, expected="^$", path="/ui"):
        def on_console(message):
            if message.type in ("error", "warning") and not re.search(expected, message.text):
                problems.append(message.text)

        page = context.new_page()
        page.on("console", on_console)
        page.on("pageerror", problems.append)
        page.on("request", lambda each: each.url.startswith(f"{server.url}/") or problems.append(each.url))
        page.clock.install()
        page.goto(f"{server.url}{path}")
        return page

    yield visit
    context.close()
    assert not problems


@pytest.fixture
def echo(tmp_path):
    return write_files(tmp_path / "echo", {"handler.py": ECHO})
