"""The status page, in headless Chromium against real servers."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.packing import write_files
from tests.support.server import error_of

MARKUP = "<img src=/x onerror=alert(1)><b>bold</b>"
ECHO = "def handle(data, context):\n    return data and [each['body'] for each in data]\n"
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

    def visit(server, expected="^$"):
        def on_console(message):
            if message.type in ("error", "warning") and not re.search(expected, message.text):
                problems.append(message.text)

        page = context.new_page()
        page.on("console", on_console)
        page.on("pageerror", problems.append)
        page.on("request", lambda each: each.url.startswith(f"{server.url}/") or problems.append(each.url))
        page.clock.install()
        page.goto(f"{server.url}/ui")
        return page

    yield visit
    context.close()
    assert not problems


@pytest.fixture
def echo(tmp_path):
    return write_files(tmp_path / "echo", {"handler.py": ECHO})


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def load(page, name, url, settings=""):
    button(page, "Load model").click()
    dialog = page.get_by_role("dialog")
    for label, text in {"Name": name, "Path on the server": str(url), "Settings": settings}.items():
        dialog.get_by_label(label).fill(text)
    button(dialog, "Load").click()


def test_load_try_scale_and_unload(server, visit, models):
    page = visit(server)
    expect(page.get_by_text("No models are loaded")).to_be_visible()

    load(page, "half", models / "half", "timeout = 7")
    expect(page.locator("#state")).to_have_text("Ready")
    expect(page.locator("#ports")).to_contain_text("serving_default")
    expect(page.locator("#settings tr", has_text="timeout")).to_contain_text("7")
    expect(page.get_by_label("Request body")).to_have_value(re.compile("instances"))
    assert 'mms_requests_total{model="half"' not in server.get("/metrics").text  # looking is not traffic

    page.get_by_label("Request body").fill('{"instances": [4.0]}')
    button(page, "Send").click()
    expect(page.locator("#outcome")).to_contain_text("200 OK")
    expect(page.locator("#reply")).to_contain_text(str(server.predict("half", [4.0])[0]))

    page.get_by_label("Min", exact=True).fill("2")
    button(page, "Scale").click()
    expect(page.locator("#instances tr", has_text="Ready")).to_have_count(2)
    assert len(server.workers("half")) == 2

    button(page, "Unload").click()
    button(page, "Cancel").click()
    assert server.describe("half")["status"] == "READY"
    button(page, "Unload").click()
    button(page.get_by_role("dialog"), "Unload").click()
    expect(page.get_by_text("No models are loaded")).to_be_visible()
    assert server.get("/models").json() == {}


def test_errors_and_output_are_shown_as_text(server, visit, tmp_path):
    script = f"print('said {MARKUP}', flush=True)\nraise ValueError('{MARKUP}')"
    broken = write_files(tmp_path / "broken", {"handler.py": ECHO + script})
    page = visit(server, expected="status of 400")

    load(page, "broken", broken, "colour=red")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("colour")
    page.get_by_role("dialog").get_by_label("Settings").fill("")
    button(page, "Load").click()

    expect(page.locator("#state")).to_have_text("Failed")
    expect(page.locator("#failure-text")).to_contain_text(MARKUP)
    expect(page.locator("#output")).to_contain_text(f"said {MARKUP}")
    expect(page.locator("#page :is(img, b)")).to_have_count(0)


def test_the_list_follows_traffic_and_keeps_the_focus(server, visit, echo):
    server.load("busy", echo)
    for version in (1, 2):
        server.load("calm", echo, model_version=version)
    page = visit(server)
    names = page.locator("#models tbody button")
    expect(names).to_have_text(["busy", "calm"])
    expect(page.locator("#models small").last).to_have_text("Python handler · v1, v2")

    expect(page.locator("#totals")).to_contain_text(re.compile(r"Memory[1-9]"))  # a first reading is in
    button(page, "Requests/s").click()
    page.keyboard.press("/")
    page.keyboard.type("python")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    for _ in range(20):
        server.invoke("calm", json=1)
    page.clock.fast_forward(2000)
    expect(names).to_have_text(["calm", "busy"])
    expect(page.locator("#models tbody tr").first).to_contain_text(" ms")
    expect(button(page, "calm")).to_be_focused()
    expect(page.get_by_label("Filter")).to_have_value("python")

    page.keyboard.press("Enter")
    page.get_by_label("Version", exact=True).select_option(label="v1")
    button(page, "Unload").click()
    button(page.get_by_role("dialog"), "Unload").click()
    expect(page.get_by_label("Version", exact=True)).to_be_hidden()
    assert server.describe("calm")["modelVersion"] == "2"

    page.get_by_label("Filter").fill("bus")
    expect(names).to_have_text(["busy"])


def test_a_single_model_server_with_a_token(start_server, visit, echo):
    server = start_server(echo, "--token", "open-sesame", "--http-workers", 1)
    for path in ("/ui/overview", "/ui/signatures?key=echo"):
        assert "token" in error_of(server.get(path), 401)
    page = visit(server, expected="status of 401|net::ERR_")

    page.get_by_label("Token", exact=True).fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The server refused that token.")).to_be_visible()
    page.get_by_label("Token", exact=True).fill("open-sesame")
    page.keyboard.press("Enter")
    expect(page.locator("#models tbody tr")).to_have_count(1)

    page.reload()
    page.locator("#models tbody button").click()
    expect(page.locator("#instances tr")).to_have_count(1)
    for name in ("Load model", "Unload", "Scale"):
        expect(button(page, name)).to_have_count(0)
    assert page.evaluate("localStorage.length") == 0

    server.stop()
    page.clock.fast_forward(2000)
    expect(page.locator("#banner")).to_contain_text("The server cannot be reached.")


def test_looking_at_the_store_loads_nothing(start_server, visit, echo):
    server = start_server("--store", echo.parent, "--http-workers", 1)
    page = visit(server)
    button(page, "echo").click()
    expect(page.locator("#state")).to_have_text("Stored")
    error_of(server.get("/ui/signatures?key=echo"), 404)
    assert server.get("/models").json() == {}

    page.get_by_label("Request body").fill('{"a": 1}')
    button(page, "Send").click()
    expect(page.locator("#outcome")).to_contain_text("200 OK")
    page.clock.fast_forward(2000)
    expect(page.locator("#state")).to_have_text("Ready")
    expect(page.locator("#reply")).to_contain_text('"a"')


def test_the_page_may_not_be_framed_or_reach_elsewhere(server):
    reply = server.get("/ui/")
    assert reply.url == f"{server.url}/ui"
    policy = reply.headers["Content-Security-Policy"].split("; ")
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy)
