"""Finding, loading, scaling and unloading models."""

import re

from playwright.sync_api import expect

from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import wait_for
from tests.ui.actions import ECHO, button, confirm, figure, load, send, take_reading

MARKUP = "<img src=/x onerror=alert(1)><b>bold</b>"
POSITIVE = re.compile("[1-9]")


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
    confirm(page, "Unload")
    expect(page.get_by_text("No models are loaded")).to_be_visible()
    expect(button(page, "Load a model")).to_be_focused()
    assert server.get("/models").json() == {}


def test_errors_and_output_are_shown_as_text(server, visit, tmp_path):
    script = f"print('said {MARKUP}', flush=True)\nraise ValueError('{MARKUP}')"
    broken = write_files(tmp_path / "broken", {"handler.py": ECHO + script})
    page = visit(server, expected="status of [45]00")

    load(page, "broken", broken, "colour=red")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("colour")
    page.get_by_role("dialog").get_by_label("Settings").fill("")
    button(page, "Load").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(MARKUP)
    button(page.get_by_role("dialog"), "Close").click()

    server.try_load("broken", broken, synchronous=False)
    button(page, "broken").click()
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
    confirm(page, "Unload")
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
    expect(send(page, outcome="No complete reply")).to_have_text("The server cannot be reached.")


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


def test_a_browser_at_the_address_reaches_the_page(server, visit):
    assert visit(server, path="/").url == f"{server.url}/ui"
    assert f"{server.url}/ui" in server.log
    error_of(server.get("/"), 404)
    error_of(server.get("/", headers={"Accept": "text/html, */*", "User-Agent": "Java/17"}), 404)
    assert "names no model" in error_of(server.post("/", headers={"Accept": "text/html"}), 400)


def test_the_load_with_no_version_is_told_from_the_others(server, visit, tmp_path):
    for word, settings in {"plain": {}, "one": {"model_version": 1}, "two": {"model_version": 2}}.items():
        code = f"def handle(data, context):\n    return data and ['{word}']\n"
        server.load("m", write_files(tmp_path / word, {"handler.py": code}), **settings)
    page = visit(server, path="/ui#model=m")
    page.get_by_label("Version", exact=True).select_option(label="No version")
    expect(page.get_by_label("Route")).to_have_value("predictions/m/-")
    expect(send(page)).to_have_text("plain")
    expect(page.locator("#traffic-title")).to_contain_text("all versions together")

    page.get_by_label("Min", exact=True).fill("2")
    page.get_by_label("Max", exact=True).fill("2")
    button(page, "Scale").click()
    expect(page.locator("#instances tr", has_text="Ready")).to_have_count(2)
    assert [each["minWorkers"] for each in server.get("/models/m/all").json()] == [2, 1, 1]

    confirm(page, "Unload")
    expect(page.locator("#version option")).to_have_text(["v1", "v2"])
    assert [each["modelVersion"] for each in server.get("/models/m/all").json()] == ["1", "2"]
    error_of(server.request("DELETE", "/models/m/-"), 404)


def test_an_unload_that_drains_does_not_hold_up_the_next(server, visit, echo, evaluating, tmp_path, pool):
    server.load("slow", evaluating)
    server.load("quick", echo)
    held = pool.submit(server.invoke, "slow", data=f"hold('{tmp_path}')")
    wait_for((tmp_path / "held").exists, "the request to start")
    page = visit(server)
    for name in ("slow", "quick"):
        button(page, name).click()
        confirm(page, "Unload")
    expect(page.get_by_text("No models are loaded")).to_be_visible()
    (tmp_path / "go").touch()
    assert held.result().text == "released"


def test_mistakes_in_forms_are_named_and_kept(server, visit, echo):
    page = visit(server, expected="status of 40[04]")
    load(page, "m", f"{echo}x", "timeout=5")
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("alert")).to_contain_text("echox")
    expect(dialog.get_by_label("Settings")).to_have_value("timeout=5")
    dialog.get_by_label("Path on the server").fill(str(echo))
    button(dialog, "Load").click()

    expect(page.get_by_label("Min", exact=True)).to_have_value("1")
    page.get_by_label("Min", exact=True).fill("3")
    page.get_by_label("Max", exact=True).fill("2")
    button(page, "Scale").click()
    expect(page.locator("#scale-error")).to_have_text("Max (2) cannot be below Min (3).")
    assert server.describe("m")["minWorkers"] == 1


def test_a_load_that_fails_after_its_dialog_closed_is_reported(server, visit, tmp_path):
    code = f"{ECHO}import os, time\nwhile not os.path.exists('{tmp_path}/go'): time.sleep(0.01)\n1 / 0"
    page = visit(server, expected="status of [45]00")
    load(page, "late", write_files(tmp_path / "late", {"handler.py": code}))
    button(page.get_by_role("dialog"), "Close").click()
    expect(page.locator("#models")).to_contain_text("Loading")
    (tmp_path / "go").touch()
    expect(page.locator("#notice")).to_contain_text("ZeroDivisionError")


def test_the_selection_is_in_the_url(server, visit, echo):
    server.load("m", echo)
    page = visit(server)
    button(page, "m").click()
    page.reload()
    expect(page.locator("#name")).to_have_text("m")
    page.go_back()
    expect(page.locator("#detail")).to_be_hidden()
    expect(button(page, "m")).to_be_focused()


def test_restarts_are_those_of_this_load(server, visit, evaluating):
    server.load("m", evaluating)
    server.invoke("m", data="os._exit(1)")
    page = visit(server, path="/ui#model=m")
    expect(figure(page, "Restarts of this load")).to_have_text("1")
    server.unload("m")
    server.load("m", evaluating)
    expect(figure(page, "Restarts of this load")).to_have_text("0")


def test_a_store_that_evicts_shows_its_real_rate_and_what_is_loaded(start_server, visit, tmp_path):
    names = [f"a-name-with-a-very-long-start-that-fills-the-whole-column-{each}" for each in "xyz"]
    for name in names:
        write_files(tmp_path / name, {"handler.py": ECHO})
    server = start_server("--store", tmp_path, "--max-models", 1, "--http-workers", 1)
    page = visit(server)
    expect(page.locator("#models tbody button")).to_have_text(names)
    assert page.eval_on_selector_all("#models td", "all => all.every(td => td.scrollWidth <= td.clientWidth)")

    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 5)
    take_reading(page)
    for name in names:
        assert server.invoke(name, json=1).status_code == 200
    take_reading(page)
    for name in names:
        expect(page.locator("#models tr", has_text=name).locator("td").nth(4)).to_have_text(POSITIVE)
    expect(figure(page, "Requests/s", "#totals")).to_have_text(POSITIVE)

    page.get_by_label("Filter").fill("loaded")
    expect(page.locator("#models tbody button")).to_have_text(names[-1:])
