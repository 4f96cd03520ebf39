"""Archives of the real `torch-model-archiver`, with the real `ts` package."""

import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from tests.libraries.data import check
from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import CLIENTS, ROOT

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]

NETWORK = """
    import torch
    class Network(torch.nn.Sequential):
        def __init__(self):
            super().__init__(torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten(), torch.nn.Linear(12, 6))
"""
EVALUATING = """
    import pathlib, time, torch
    from ts.handler_utils.utils import send_intermediate_predict_response
    from ts.metrics.dimension import Dimension
    from ts.metrics.metric_type_enum import MetricTypes
    from ts.utils.util import PredictionException
    def fail():
        raise PredictionException("not today", 418)
    def handle(data, context):
        if data and isinstance(data[0]["body"], dict):
            bodies = [each["body"] for each in data]
            words = [each["word"] for each in bodies]
            send_intermediate_predict_response(words, context.request_ids, "", 200, context)
            while not pathlib.Path(bodies[0]["gate"]).exists():
                time.sleep(0.01)
            return [f" of {len(data)}"] * len(data)
        return data and [eval(data[0]["body"])]
"""


def archive(folder, *flags, name="m", version="1.0", form="default", **files):
    """Each keyword is an option that names a file, with that file's name and text."""
    write_files(folder, dict(files.values()))
    named = (f"--{option.replace('_', '-')}={file}" for option, (file, _) in files.items())
    command = [CLIENTS / "torch-model-archiver", "--model-name", name, "--version", version, *named, *flags]
    subprocess.run([*command, "--archive-format", form], cwd=folder, check=True)
    return folder / {"default": f"{name}.mar", "tgz": f"{name}.tar.gz", "no-archive": name}[form]


def evaluating(folder, config="{}", **options):
    return archive(folder, handler=("run.py", EVALUATING), config_file=("any.yaml", config), **options)


def test_the_built_in_image_classifier_with_an_eager_model(start_server, tmp_path):
    server = start_server("--multi-model", env={"PYTHONPATH": f"{sys.prefix}/vision/site-packages"})
    exec(write_files(tmp_path, {"net.py": NETWORK}).joinpath("net.py").read_text(), scope := {})
    torch.save((network := scope["Network"]()).state_dict(), tmp_path / "weights.pth")
    labels = ("index_to_name.json", json.dumps(dict(enumerate("abcdef"))))
    flags = ("--handler=image_classifier", "--serialized-file=weights.pth", "--model-file=net.py")
    assert server.post("/models", params={"url": str(archive(tmp_path, *flags, extra_files=labels))}).ok
    assert "template with torch" in server.workers("m")[0]["start"]
    Image.new("RGB", (50, 40), (255, 0, 51)).save(png := io.BytesIO(), "PNG")
    normalised = (torch.tensor([1, 0, 0.2]) - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    scores, places = network(normalised.view(1, 3, 1, 1))[0].softmax(0).topk(5)
    for request in ({"data": png.getvalue()}, {"files": {"data": png.getvalue()}}):
        found = server.request("PUT", "/predictions/m", headers={"explain": "True"}, **request).json()
        assert list(found) == ["abcdef"[each] for each in places]
        assert list(found.values()) == pytest.approx(scores.tolist(), abs=1e-3)
    assert np.shape(server.post("/explanations/m", data=png.getvalue()).json()) == (3, 224, 224)


def test_the_example_and_the_envelopes(server, tmp_path):
    folder = shutil.copytree(ROOT / "handlers/torchserve_handler", tmp_path / "m")
    torch.jit.script(module := torch.nn.Linear(2, 1)).save(folder / "model.pt")
    expected = module(torch.tensor([[1.0, 2.0]])).detach().numpy()
    server.load("m", folder)
    check([server.invoke("m", json=[1, 2]).json()], expected)
    assert 'mms_handler_Rows_total{model="m"} 1' in server.get("/metrics").text
    for envelope, path in (("json", "/predictions/json"), ("kserve", "/v1/models/kserve:predict")):
        server.load(envelope, folder, handler="base_handler", envelope=envelope)
        check(server.post(path, json={"instances": [[1.0, 2.0]]}).json()["predictions"], expected)
    server.load(
        "lone", folder, handler="base_handler", envelope="kserve", batch_size=2, max_batch_delay=600_000
    )
    check(server.predict("lone", [[1.0, 2.0]]), expected)  # A batch would wait for a second request.
    assert "batching is off" in server.describe("lone")["notes"][0]
    source = "handle = lambda data, context: data and [sum(data[0]['data'])]"
    server.load("v2", archive(tmp_path / "v2", handler=("sum.py", source)), envelope="kservev2")
    body = {"inputs": [{"name": "x", "shape": [2], "datatype": "INT64", "data": [1, 2]}]}
    assert server.post("/v2/models/v2/infer", json=body).json()["outputs"][0]["data"] == [3]


@pytest.mark.parametrize("form", ["default", "tgz", "no-archive"])
def test_the_context_the_configuration_and_the_results(server, tmp_path, form):
    server.load("m", evaluating(tmp_path, "minWorkers: 2\nmaxWorkers: 3\nhandler: {size: 7}", form=form))

    def do(expression, path="/predictions/m"):
        return server.post(path, data=expression, headers={"Content-Type": "text/plain"})

    assert [server.describe("m")[key] for key in ("minWorkers", "maxWorkers", "modelVersion")] == [
        2,
        3,
        "1.0",
    ]
    assert do("context.model_yaml_config['handler']").json() == {"size": 7}
    assert do("context.get_request_header(0, 'url_path')", "/predictions/m/1.0/a/b").text == "a/b"
    assert server.post(
        "/predictions/m", data="repr(data)", headers={"Content-Type": "application/json"}
    ).text.startswith("[{'body': bytearray")
    assert torch.load(io.BytesIO(do("torch.arange(2)").content)).tolist() == [0, 1]
    assert error_of(do("fail()"), 418) == "not today"
    assert do(
        f"context.metrics.add_metric('Depth', 4, 'm', None, [Dimension('k', '{form}')], MetricTypes.GAUGE)"
    ).ok
    metrics = server.get("/metrics").text
    assert f'k="{form}"}} 4' in metrics
    assert "mms_handler_PredictionTime" in metrics


def test_each_caller_of_a_batch_gets_its_intermediate_responses(server, tmp_path, pool):
    server.load("m", evaluating(tmp_path, "batchSize: 2\nmaxBatchDelay: 20000"))

    def begin(path, word):
        body = {"gate": str(tmp_path / "go"), "word": word}
        return server.post(path, json=body, headers={"X-Request-Id": "same"}, stream=True)

    plain, events = pool.map(begin, ["/predictions/m", "/v2/models/m/generate_stream"], "ab")
    assert (plain.headers["ts_stream_next"], next(chunks := plain.iter_content(None))) == ("true", b"a")
    (tmp_path / "go").touch()
    assert list(chunks) == [b" of 2"]
    assert [json.loads(each[6:])["text_output"] for each in events.iter_lines() if each] == ["b", " of 2"]


def test_versions_come_from_the_manifests_and_set_default_chooses(server, tmp_path):
    def register(version, folder):
        source = f"handle = lambda data, context: data and ['{version}']"
        return server.post(
            "/models", params={"url": archive(tmp_path / folder, version=version, handler=("h.py", source))}
        )

    assert [register(*each).status_code for each in (("1.0", "a"), ("2.0", "b"), ("1.0", "c"))] == [
        200,
        200,
        409,
    ]
    assert [server.post(f"/predictions/m{each}").text for each in ("", "/2.0")] == ["1.0", "2.0"]
    assert [server.request("PUT", f"/models/m/{each}/set-default").status_code for each in ("2.0", "9")] == [
        200,
        404,
    ]
    assert register("3.0", "d").ok
    assert server.post("/predictions/m").text == "2.0"


@pytest.mark.parametrize(
    "config", ["continuousBatching: true", "parallelType: pp", "torchrun: {nproc-per-node: 4}"]
)
def test_other_calling_conventions_are_refused_by_name(server, tmp_path, config):
    assert config.partition(":")[0] in error_of(server.try_load("m", evaluating(tmp_path, config)), 400)
