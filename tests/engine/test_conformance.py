"""The REST API of a real `mms engine`, on TF Serving's conformance models."""

import json

import pytest
import requests

from tests.support.system import ROOT, wait_for

CASES_FILE = ROOT.parent / "shared" / "tf-serving" / "cases.json"
# Without the file, one placeholder lets the `conformance` fixture skip or fail.
CASES = json.loads(CASES_FILE.read_text()) if CASES_FILE.exists() else [{"id": "missing"}]


@pytest.fixture(scope="module")
def call(conformance, start_engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rest")
    template = (conformance / "models" / "models.config.template").read_text()
    (folder / "models").write_text(template.replace("${MODELS}", str(conformance / "models")))
    engine = start_engine(
        f"--model_config_file={folder / 'models'}",
        "--allow_version_labels_for_unavailable_models=true",
    )
    with requests.Session() as session:
        session.trust_env = False

        def send(method, path, body=""):
            url = f"http://127.0.0.1:{engine.rest_port}{path}"
            return session.request(method, url, data=body.encode(), timeout=30)

        wait_for(lambda: send("GET", "/v1/models/half_plus_two_2_versions").text.count("AVAILABLE") == 2)
        yield send
    engine.stop()


def without(keys, value):
    if isinstance(value, dict):
        return {key: without(keys, item) for key, item in value.items() if key not in keys}
    return [without(keys, item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_conformance(call, case):
    reply = call(case["method"], case["path"], case.get("body") or "")
    assert reply.status_code == case["status"], reply.text
    assert reply.headers["Content-Type"] == "application/json"
    if case["expect"] is not None:
        ignored = case.get("ignore_keys", ())
        assert without(ignored, reply.json()) == without(ignored, case["expect"])
    if "expect_text" in case:
        assert "".join(reply.text.split()) == case["expect_text"]
    if "error_contains" in case:
        assert case["error_contains"] in reply.json()["error"]
