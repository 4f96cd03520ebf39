import json
import os
import shutil
import subprocess

import pytest

from mms.core.samples import sample_request
from mms.core.signature import Signature, TensorSpec
from tests.support.system import MMS


def check(*arguments):
    done = subprocess.run(
        [MMS, "check", *map(str, arguments)],
        env={**os.environ, "MMS_ENGINE": "embedded"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    return done.returncode, done.stdout + done.stderr


def test_the_printed_requests_work_on_a_server_that_runs_beside_it(start_server, models, tmp_path):
    names = ["conv", "f3", "lookup", "two", "versions"]
    for name in names:
        shutil.copytree(models / name, tmp_path / name)
    server = start_server(tmp_path, "--http-workers", 1, wait=False)
    code, output = check(tmp_path, "--port", server.port)
    assert code == 0, output
    server.wait_until_healthy()
    for text in ("conv (the default)", "1, 2 (requests go to 2)", "x: float [-1, 3]", "[[3.0]]"):
        assert text in output
    commands = [line.removeprefix("Request") for line in output.splitlines() if line.startswith("Request")]
    assert len(commands) == len(names)
    for command in commands:
        assert "predictions" in json.loads(subprocess.check_output(f"{command} -s --noproxy '*'", shell=True))


def test_an_archive_with_a_script_is_tried_below_the_handler(models, tmp_path):
    shutil.copytree(models / "half/1", tmp_path / "m/1")
    (tmp_path / "m/inference.py").write_text("def handler(data, context): raise ValueError")
    code, output = check(shutil.make_archive(tmp_path / "packed", "gztar", tmp_path / "m"))
    assert code == 0, output
    for text in ("Handler    inference.py", "proper place", "below the handler", "2.5"):
        assert text in output


def test_a_packaging_mistake_fails_with_the_remedy(tmp_path):
    (tmp_path / "net.keras").touch()
    code, output = check(tmp_path)
    assert code == 1
    assert "load_model('net.keras').export(" in output


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "body"),
    [
        ("serving_default", "int64", [-1, 2], {"instances": [[0, 0]]}),
        ("serving_default", "bool", [2, 1], {"inputs": [[True], [True]]}),
        ("other", "string", [], {"signature_name": "other", "inputs": "text"}),
        ("serving_default", "complex64", [-1], None),
        ("serving_default", "float32", [-1, 10**5, 10**5], None),
    ],
)
def test_samples_follow_the_signature(name, dtype, shape, body):
    spec = TensorSpec(dtype, tuple(shape))
    sample = sample_request(Signature(name, {"x": spec}, {"y": spec}))
    assert (sample and json.loads(sample.body)) == body
