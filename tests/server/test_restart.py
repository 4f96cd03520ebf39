import json
import shutil
import signal

import pytest

from tests.support.server import error_of


def test_models_and_their_settings_come_back_within_the_limit(start_server, evaluating, tmp_path):
    flags = ("--multi-model", "--state-dir", tmp_path / "state", "--http-workers", 1)
    server = start_server(*flags)
    shutil.copytree(evaluating, server.folder / "relative")
    broken = shutil.copytree(evaluating, tmp_path / "broken")
    server.load("kept", "relative", min_worker=2)
    for name, folder in (("dropped", evaluating), ("broken", broken), ("surplus", evaluating)):
        server.load(name, folder)
    server.unload("dropped")

    second = start_server(*flags, wait=False)
    assert second.process.wait(30) == 1
    assert "in use by another server" in second.log

    server.stop(signal.SIGKILL)
    shutil.rmtree(broken)
    server = start_server(*flags, "--max-models", 2)
    assert list(server.get("/models").json()) == ["broken", "kept", "surplus"]
    assert (server.invoke("kept", data="1 + 2").text, len(server.workers("kept"))) == ("3", 2)
    assert "--max-models" in error_of(server.invoke("surplus"), 503)
    assert "valid base path" in error_of(server.invoke("broken"), 503)
    assert error_of(server.try_load("broken", broken), 404)
    assert server.describe("broken")["status"] == "FAILED"
    assert server.stop() == 0
    stored = json.loads((tmp_path / "state" / "registrations.json").read_text())
    assert (stored["format"], [each["name"] for each in stored["models"]]) == (
        2,
        ["kept", "broken", "surplus"],
    )


@pytest.mark.parametrize("content", ["{", '{"format": 99, "models": []}'])
def test_registrations_that_cannot_be_read_are_left_alone(start_server, tmp_path, content):
    (file := tmp_path / "registrations.json").write_text(content)
    server = start_server("--multi-model", "--state-dir", tmp_path, wait=False)
    assert server.process.wait(30) == 1
    assert "registrations.json" in server.log
    assert file.read_text() == content
