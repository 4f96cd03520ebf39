"""What the page says that a model takes, and the requests that it offers."""

import re
import shutil
import subprocess

from playwright.sync_api import expect

from tests.released.models import save_adder
from tests.support.packing import write_files
from tests.support.system import ROOT, wait_for
from tests.ui.actions import ECHO, button, figure, send, take_reading


def test_the_command_sends_what_the_box_holds(server, visit, echo):
    server.load("a", echo)
    server.load("b", echo)
    page = visit(server, path="/ui#model=a")
    expect(page.locator("#guess")).to_contain_text("the model's own code decides")
    expect(send(page)).to_contain_text("instances")

    page.get_by_label("Content type").fill("text/plain")
    page.get_by_label("Request body").fill(text := "@it's $(echo no) `a` \\n\nline")
    command = page.locator("#curl").text_content()
    assert subprocess.run(command, shell=True, capture_output=True, text=True).stdout == text

    button(page, "b").click()
    expect(page.get_by_label("Content type")).to_have_value("application/json")
    expect(page.get_by_label("Request body")).to_have_value(re.compile("instances"))


def test_an_idle_model_offers_a_request_and_stays_idle(server, visit, tmp_path):
    save_adder(tmp_path / "model.onnx", 5)
    server.load("m", tmp_path, min_worker=0, max_idle_time=0.1)
    wait_for(lambda: not server.describe("m")["workers"], "it to idle")
    page = visit(server, path="/ui#model=m")
    expect(page.locator("#ports")).to_contain_text("input")
    expect(page.locator("#state")).to_have_text("Idle")
    assert 'mms_requests_total{model="m"' not in server.get("/metrics").text
    expect(send(page)).to_contain_text("6")


def test_the_signature_follows_a_reload_and_is_asked_for_again(server, visit, models):
    server.load("m", models / "half")
    page = visit(server, expected="net::ERR_")
    page.route("**/ui/signatures*", lambda route: route.abort())
    button(page, "m").click()
    expect(page.locator("#signature-note")).to_have_text("The server cannot be reached.")
    page.unroute("**/ui/signatures*")
    expect(page.locator("#ports")).to_contain_text("regress")

    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 5)
    take_reading(page)
    server.unload("m")
    server.load("m", models / "strings")
    page.clock.resume()
    expect(page.get_by_label("Request body")).to_have_value(re.compile("text"))
    expect(page.locator("#ports")).not_to_contain_text("regress")


def test_a_workflow_shows_its_steps_and_a_member_its_traffic(server, visit, tmp_path):
    folder = shutil.copytree(ROOT / "handlers/workflow_text", tmp_path / "text")
    assert server.post("/workflows", json={"url": str(folder)}).status_code == 200
    page = visit(server, path="/ui#model=text")
    expect(page.locator("#steps")).to_have_text(
        "clean = scrub(in)\nout = report(words(clean), letters(clean))"
    )
    expect(figure(page, "Memory", "#totals")).to_contain_text("MiB")
    expect(send(page, '{"instances": ["a b"]}')).to_contain_text("words")

    button(page, "text.words").click()
    expect(figure(page, "Latency, mean")).to_contain_text(" ms")
    expect(page.locator("#output")).to_contain_text("ready in")
    expect(button(page, "Unload")).to_have_count(0)
    assert 'mms_requests_total{model="text.words",status="200"} 1\n' in server.get("/metrics").text


def test_a_workflow_offers_what_its_first_model_takes(server, visit, tmp_path):
    save_adder(tmp_path / "add/model.onnx", 5)
    write_files(tmp_path, {"workflow.yaml": "models: {add: add}\nworkflow: {out: [add, [add, in]]}"})
    server.load("flow", tmp_path)
    page = visit(server, path="/ui#model=flow")
    expect(page.locator("#steps")).to_have_text("out = add(add(in))")
    expect(page.locator("#guess")).to_be_hidden()
    expect(send(page)).to_contain_text("11")


def test_the_panel_follows_a_restart_of_the_server(start_server, visit, tmp_path):
    old, new = (
        write_files(tmp_path / word, {"handler.py": f"{ECHO}for _ in range({count}): print('{word}')"})
        for word, count in (("old", 50), ("new", 1))
    )
    server = start_server("--multi-model", "--http-workers", 1)
    server.load("m", old)
    page = visit(server, "net::ERR_|status of 50[03]", "/ui#model=m")
    expect(page.locator("#output")).to_contain_text("old")
    server.stop()
    again = start_server("--multi-model", "--http-workers", 1, "--port", server.port, wait=False)
    again.url = server.url
    again.wait_until_healthy()
    again.load("m", new)
    expect(page.locator("#output")).to_contain_text("new")
    expect(page.locator("#output")).not_to_contain_text("old")
