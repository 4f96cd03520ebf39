"""Versions, jobs and templates."""

import re

from playwright.sync_api import expect

from tests.support.packing import write_files
from tests.support.releases import ask, release, save_version, waiting_for
from tests.ui.actions import ECHO, button, confirm, send


def shares(page):
    return page.locator("#shares td:nth-child(2)")


def test_a_release_from_shadow_to_rollback(server, visit, tmp_path):
    for number in (1, 2):
        save_version(tmp_path / "m", "tensorflow", number)
    server.load("m", tmp_path / "m")
    page = visit(server, "status of 409", "/ui#model=m")
    expect(page.locator("#models small")).to_have_text("SavedModel · v1, v2")
    expect(shares(page)).to_have_text(["0%", "100%"])
    send(page)
    expect(page.locator("#outcome")).to_contain_text("v2")

    button(page, "Pin v1").click()
    expect(page.locator("#rule")).to_have_text("Pinned to v1")
    page.get_by_label("Shadow").select_option("2")
    button(page, "Set shadow").click()
    expect(page.locator("#shadow")).to_contain_text("no copy yet")
    assert ask(server) == 1
    expect(page.locator("#shadow")).to_contain_text("0% agree, largest difference 1")
    page.get_by_label("Shadow").select_option("none")
    button(page, "Set shadow").click()
    expect(page.locator("#shadow")).to_be_hidden()

    page.get_by_label("Weight of v1").fill("0")
    button(page, "Set weights").click()
    expect(page.locator("#release-error")).to_contain_text("a weight above 0")
    page.get_by_label("Weight of v1").fill("90")
    page.get_by_label("Weight of v2").fill("10")
    page.keyboard.press("Enter")
    expect(shares(page)).to_have_text(["90.0%", "10.0%"])

    button(page, "Follow highest").click()
    expect(shares(page)).to_have_text(["0%", "100%"])
    confirm(page, "Roll back")
    expect(shares(page)).to_have_text(["100%", "0%"])
    assert release(server)["pin"] == "1"
    confirm(page, "Roll back")
    expect(page.locator("#notice")).to_contain_text("none below it")


def test_code_in_numbered_folders_on_a_narrow_screen(server, visit, tmp_path):
    for number in (1, 2):
        save_version(tmp_path / "m", "code", number)
    server.load("m", tmp_path / "m")
    page = visit(server, path="/ui#model=m")
    page.set_viewport_size({"width": 390, "height": 800})
    confirm(page, "Roll back")
    expect(shares(page)).to_have_text(["100%", "0%"])
    expect(send(page, '{"instances": [0]}', "200 OK · v1")).to_contain_text("[1]")
    assert page.locator("#detail").evaluate("panel => panel.scrollWidth <= panel.clientWidth")
    button(page, "Unload").click()
    expect(page.get_by_role("dialog")).to_contain_text("Unload m (v1, v2)?")


def test_a_stopped_version_says_why(server, visit, tmp_path):
    server.load("m", save_version(tmp_path / "m", "code", 1), model_version=1, replay="errors")
    ask(server)
    server.load("m", save_version(tmp_path / "m", "code", 2, "1 / 0"), model_version=2, replay="errors")
    page = visit(server, path="/ui#model=m")
    expect(page.locator("#stopped")).to_contain_text("v2 gets no requests")
    expect(shares(page)).to_have_text(["100%", "0%"])


def test_a_job_shows_its_progress_and_failures_and_can_be_stopped(server, visit, tmp_path):
    expression = f"{waiting_for(tmp_path / 'go')} if x == 2 else 1 / x"
    server.load("m", save_version(tmp_path / "m", "code", 1, expression))
    job = {"model": "m", "item_list": {"items": [1, 0, 2, 3]}, "attempts": 1, "output": str(tmp_path / "out")}
    assert server.post("/jobs", json=job).status_code == 200
    row = visit(server).locator("#job-rows li").first
    expect(row).to_contain_text("2 of 4 batches")
    row.get_by_text("Batches given up: 1").click()
    expect(row.locator("pre")).to_contain_text("division by zero")
    confirm(row.page, "Stop")
    expect(row.locator(".state")).to_have_text("Stopped")
    (tmp_path / "go").touch()


def test_templates_show_what_they_save(server, visit, tmp_path):
    folder = write_files(tmp_path / "m", {"handler.py": f"import scipy.stats\n{ECHO}"})
    server.load("m", folder, min_worker=3)
    cells = visit(server).locator("#template-rows tr", has_text="scipy").locator("td")
    expect(cells).to_have_text(["scipy", "3", re.compile(r"^[1-9]\d+ MiB"), re.compile(r"^[1-9]\d+ MiB")])
