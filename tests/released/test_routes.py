"""The inference routes in both modes, and the management routes with their refusals."""

import gzip
import json
import shutil

from tests.released.models import save_adder
from tests.released.payloads import FORM, JSON, send
from tests.released.records import check_replies, summary
from tests.support.packing import write_files
from tests.support.system import wait_for

ONE = '{"instances": [0]}'
TARGET = "X-Amzn-SageMaker-Target-Model"
INFERENCE = """
    GET /ping, POST /ping, HEAD /ping, GET /execution-parameters, GET /absent,
    POST /invocations, GET /invocations, POST /invocations?model_name=NAME,
    POST /invocations?model_name=NAME&model_version=1, POST /invocations?model_name=absent,
    POST /models/NAME/invoke, PUT /models/NAME/invoke, GET /models/NAME/invoke, POST /models/absent/invoke,
    POST /predictions/NAME, PUT /predictions/NAME, POST /predictions/NAME/1, POST /predictions/NAME/3,
    POST /predictions/NAME/stable, POST /predictions/absent, DELETE /predictions/NAME,
    POST /predict/NAME, PUT /predict/NAME, POST /predict/absent, POST /predict, POST /, GET /,
    POST /endpoints/any/invocations, POST /v1/models/NAME:predict
"""


def inference_replies(server, name):
    replies = {}
    for case in map(str.strip, INFERENCE.split(",")):
        method, path = case.replace("NAME", name).split()
        body = ONE if method in ("POST", "PUT") else ""
        replies[case] = summary(send(server, path, (JSON, body), method=method))
    for target in (name, f"{name}.tar.gz", "absent"):
        reply = send(server, "/endpoints/any/invocations", (JSON, ONE), {TARGET: target})
        replies[f"target {target}"] = summary(reply)
    path = f"/predictions/{name}"
    zipped = {"Content-Encoding": "gzip"}
    replies["gzip"] = summary(send(server, path, (JSON, gzip.compress(ONE.encode())), zipped))
    replies["broken gzip"] = summary(send(server, path, (JSON, ONE), zipped))
    replies["chunked"] = summary(send(server, path, (JSON, iter([ONE[:5].encode(), ONE[5:].encode()]))))
    replies["wrong type"] = summary(send(server, path, (JSON, '{"instances": ["a"]}')))
    replies["request id"] = [send(server, path, (JSON, ONE), {"X-Request-Id": "own"}).headers["X-Request-Id"]]
    return replies


def test_routes_in_multi_model_mode(empty, saved):
    empty.load("m", saved / "onnx/versions")
    check_replies("routes_multi_model", inference_replies(empty, "m"))


def test_routes_in_single_model_mode(single):
    check_replies("routes_single_model", inference_replies(single, "versions"))


def test_management_in_single_model_mode(single):
    calls = ["GET /models", "GET /models?limit=2", "GET /models/versions", "GET /models/two", "GET /store"]
    calls += ["GET /ping?verbose=true", "POST /models", "PUT /models/versions", "DELETE /models/versions"]
    calls += ["GET /workflows", "POST /workflows", "GET /jobs"]
    check_replies("management_single_model", {each: summary(single.request(*each.split())) for each in calls})


def test_loading_a_saved_model(multi, saved):
    replies = {
        "load": summary(multi.try_load("m", saved / "tf/versions")),
        "describe": summary(multi.get("/models/m")),
        "unload": summary(multi.unload("m")),
    }
    check_replies("management_saved_model", replies)


class Calls:
    """Makes calls in order, and keeps each reply under the call's own text."""

    def __init__(self, server, folder):
        self._server, self._folder, self.replies = server, str(folder), {}

    def __call__(self, line, body="", content_type=JSON, accept=None):
        text = body if isinstance(body, str) else json.dumps(body)
        method, path = line.replace("DIR", self._folder).split()
        payload = content_type, text.replace("DIR", self._folder)
        reply = send(self._server, path, payload, {"Accept": accept}, method)
        case = " ".join(filter(None, [line, text.replace('"', "'"), accept and f"-> {accept}"]))
        while case in self.replies:
            case += " again"
        self.replies[case] = summary(reply)
        return reply


def with_models(folder):
    save_adder(folder / "one/model.onnx", 1)
    save_adder(folder / "two/model.onnx", 2)
    return folder


def test_managing_models(empty, new_folder):
    call = Calls(empty, with_models(new_folder()))
    call("GET /models")
    call("POST /models", {"model_name": "m", "url": "DIR/one", "batch_size": 4, "max_batch_delay": 5})
    call("POST /models", {"model_name": "m", "url": "DIR/one"})
    call("POST /models?url=DIR/one&initial_workers=2&response_timeout=9&load_on_devices=cpu&engine=any")
    call("POST /models", "model_name=v&model_version=1.0&url=DIR/one", FORM)
    call("POST /models", {"model_name": "v", "model_version": "2.0", "url": "DIR/two", "synchronous": False})
    wait_for(lambda: empty.describe("v/2.0")["status"] == "READY")
    call("GET /models")
    call("GET /models", accept=JSON)
    for path in ("?limit=2", "?limit=2&next_page_token=2", "/m", "/one", "/v", "/v/1.0", "/v/all", "/v/3"):
        call(f"GET /models{path}")
    call("GET /ping?verbose=true")
    for path in ("/predictions/v", "/predictions/v/1.0", "/predict"):
        call(f"POST {path}", ONE)
    call("PUT /models/v?default_version=1.0&synchronous=true")
    call("POST /predictions/v", ONE)
    call("PUT /models/one", {"min_worker": 1, "max_worker": 3, "synchronous": True})
    call("PUT /models/m?max_idle_time=5")
    for path in ("/v/1.0", "/v/1.0", "/v", "/m", "/m", "/one"):
        call(f"DELETE /models{path}")
    call("GET /store?limit=2")
    call("POST /predictions/versions", ONE)
    call("GET /models?limit=9")
    call("GET /logs?model=versions&limit=1")
    call.replies["GET /logs?model=versions&limit=1"][2]["lines"][0]["message"] = "<text>"
    check_replies("management_models", call.replies)


def test_refusals_about_models(empty, new_folder):
    call = Calls(empty, folder := with_models(new_folder()))
    empty.load("m", folder / "one")
    for body in ("", "{", "[]", {"model_name": "x"}, {"url": 1}, {"url": "DIR/one"}):
        call("POST /models", body)
    for change in [
        *({"model_name": each} for each in ("", "a b", "-a", 1)),
        *({"url": each} for each in ("DIR/absent", "/outside/the/roots", "s3://bucket/key", ["DIR/one"])),
        *({"model_version": each} for each in ("a/b", "all", [1])),
        *({"min_worker": each} for each in (-1, 1.5, "many", True)),
        *({"timeout": each} for each in (0, "soon")),
        {"synchronous": "perhaps"},
        {"min_worker": 2, "max_worker": 1},
        {"batch_size": 0},
        {"device": "abacus"},
        {"version_policy": "lowest"},
        {"retry": 2},
        {"bacth_size": 2},
        {"port": 1},
    ]:
        call("POST /models", {"model_name": "x", "url": "DIR/one"} | change)
    for query in ("absent=1", "min_worker=-1", "default_version=9", "synchronous=perhaps"):
        call(f"PUT /models/m?{query}")
    for line in (
        "PUT /models/absent?min_worker=1",
        "GET /models/absent",
        "GET /models/a%20b",
        "PATCH /models",
    ):
        call(line)
    for path in ("/models?limit=0", "/models?next_page_token=x", "/store?limit=x", "/logs?limit=x"):
        call(f"GET {path}")
    check_replies("refusals_models", call.replies)


def test_managing_workflows(empty, new_folder):
    flow = "{name: file, version: 2, models: {a: {url: one, batchSize: 2}}, workflow: {out: [a, in]}}"
    call = Calls(empty, write_files(with_models(new_folder()), {"flow.yaml": flow}))
    call("POST /workflows", {"url": "DIR/flow.yaml"})
    call("POST /workflows", {"url": "DIR/flow.yaml"})
    call("POST /workflows?model_name=body", {"workflow": {"out": ["file", "in"]}})
    call("POST /workflows", {"model_name": "template", "template": '{"workflow": {"out": "in"}}'})
    call("POST /workflows", "{name: vote, models: {a: DIR/two}, ensemble: {}}", "application/yaml")
    for path in (
        "/workflows",
        "/workflows/file",
        "/workflows/file/2",
        "/workflows/file/3",
        "/models?limit=9",
    ):
        call(f"GET {path}")
    call("POST /predictions/body", ONE)
    call("POST /predictions/file:a", ONE)
    call("GET /v1/models/file/metadata")
    for body in ({"instances": [0], "labels": [2]}, {"id": "absent", "labels": [1]}, {"labels": 1}):
        if (reply := call("POST /workflows/vote/feedback", body)).ok:
            call.replies[next(reversed(call.replies))][2] = dict.fromkeys(reply.json())
    call("POST /workflows/file/feedback", {})
    call("PUT /workflows/file?max_worker=2&synchronous=true")
    for name in ("body", "template", "vote", "file/2", "file"):
        call(f"DELETE /workflows/{name}")
    check_replies("management_workflows", call.replies)


def test_refusals_about_workflows(empty, new_folder):
    call = Calls(empty, with_models(new_folder()))
    for body in ({}, {"url": "DIR/one", "template": "{}"}, {"url": "DIR/one"}, {"template": "[]"}):
        call("POST /workflows?model_name=w", body)
    call("POST /workflows", {"workflow": {"out": "in"}})
    steps = [[], {"a": "in"}, {"in": "in", "out": "in"}, {"out": 1}, {"out": [1, "in"]}, {"out": ["id"]}]
    steps += [
        {"out": ["id", "x"]},
        {"out": "a", "a": "out"},
        {"out": ["absent", "in"]},
        {"out": ["a b", "in"]},
    ]
    for change in [
        *({"workflow": each} for each in steps),
        *({"models": each} for each in ([], {"a b": "x"}, {"a": 1}, {"a": {}}, {"a": "/outside/the/roots"})),
        *({"models": {"a": {"url": "DIR/one", "batch_size": each}}} for each in (0, [1])),
        *({"functions": {"f": each}} for each in (1, "f", "DIR/absent.py:f")),
        {"name": "a b"},
        {"version": [1]},
        {"ensemble": {}},
    ]:
        call("POST /workflows", {"name": "w", "workflow": {"out": "in"}} | change)
    for change in ({"members": []}, {"method": "guess"}, {"accuracy": 2}, {"window": 0}, {"absent": 1}):
        call("POST /workflows", {"name": "w", "ensemble": {"members": ["m"]} | change})
    check_replies("refusals_workflows", call.replies)


def test_managing_jobs(empty, new_folder):
    folder = write_files(with_models(new_folder()), {"in/a.jsonl": '1\n2\n"a"\n', "in/b.txt": ""})
    call = Calls(empty, folder)
    empty.load("m", folder / "one")
    job = {"model": "m", "output": "DIR/out"}
    files = {"delimited_files": {"paths": ["DIR/in"], "includes": ["*.jsonl"], "batch_size": 2}}
    call("POST /jobs?dryRun=true", job | files)
    job_id = call("POST /jobs", job | files | {"attempts": 1}).json()["job_id"]
    wait_for(lambda: empty.get(f"/jobs/{job_id}").json()["job_status"].get("end_time"), "the job to end")
    for line in (
        "GET /jobs/{}",
        "GET /jobs?jobID={}",
        "GET /jobs",
        "DELETE /jobs/{}",
        "DELETE /jobs?jobID={}",
    ):
        call.replies[line] = summary(empty.request(*line.format(job_id).split()))
    outputs = {each.name.replace(job_id, "ID"): json.loads(each.read_text()) for each in folder.glob("out/*")}
    call.replies["the output folder"] = [outputs]

    for line in ("GET /jobs/absent", "DELETE /jobs/absent", "DELETE /jobs", "GET /jobs?limit=-1"):
        call(line)
    for source in [
        {},
        *({"item_list": each} for each in ([], {}, {"items": []}, {"items": [1], "batch_size": 0})),
        {"item_list": {"items": [1], "absent": 1}},
        *(
            {"delimited_files": each}
            for each in ({}, {"paths": "DIR"}, {"paths": [1]}, {"paths": ["/outside"]})
        ),
        {"file_path_lister": {"paths": ["gs://bucket"]}},
    ]:
        call("POST /jobs", job | source)
    for change in [
        *({"model": each} for each in ("absent", 1)),
        *({"output": each} for each in (None, "/outside", "s3://bucket/out")),
        *({key: 0} for key in ("workers", "attempts", "timeout", "payload", "config", "sqs_url", "wrokers")),
        {"model_version": "9"},
        {"dryRun": "perhaps"},
        {"sqs_dead_letter_queue": {"arn": "a"}},
        {"sqs_url": "never-used", "sqs_dead_letter_queue": {"arn": "a"}},
        {"sqs_url": "never-used", "sqs_dead_letter_queue": {"max_receive_count": 1}},
        files,
    ]:
        call("POST /jobs", job | {"item_list": {"items": [1]}} | change)
    check_replies("management_jobs", call.replies)


PREDICTOR = {"type": "python", "path": "predictor.py"}
MODEL = {"modelName": "x", "handler": "handler"}


def cortex(**fields):
    return [{"name": "x", "predictor": PREDICTOR | fields}]


BAD_FILES = {
    "cortex.yaml": [
        {},
        [1],
        [{"predictor": PREDICTOR}],
        [{"name": "a b"}],
        [{"name": "a"}, {"name": "b"}],
        [{"name": "x"}],
        [{"name": "x", "predictor": []}],
        [{"name": "x", "kind": "Unheard", "predictor": PREDICTOR}],
        *(cortex(type=each) for each in ("unheard", "onnx")),
        *(cortex(path=each) for each in (None, 1, "absent.py", "s3://bucket/p.py")),
        *(cortex(**{key: 0}) for key in ("processes_per_replica", "threads_per_process", "config", "absent")),
        *(cortex(**{key: "absent"}) for key in ("log_level", "python_path", "protobuf_path", "env")),
        *(cortex(env=each) for each in ({"A=B": "c"}, {"A": [1]})),
        cortex(server_side_batching={"max_batch_size": 2}),
        cortex(server_side_batching={"max_batch_size": 0, "batch_interval": "1s"}),
        cortex(server_side_batching={"max_batch_size": 2, "batch_interval": 1}),
        cortex(server_side_batching={"absent": 1}),
        *(cortex(models=each) for each in ({"path": ".", "dir": "."}, {"path": "absent"}, {"dir": "."})),
        *(cortex(models={"paths": each}) for each in ([], [{"path": "."}], [{"name": "a", "path": "."}] * 2)),
        cortex(models={"path": "s3://bucket/m"}),
        cortex(models={"path": ".", "cache_size": 2, "disk_cache_size": 1}),
    ],
    "MAR-INF/MANIFEST.json": [
        [],
        {"model": MODEL},
        {"runtime": "unheard", "model": MODEL},
        {"runtime": "python"},
        {"runtime": "python", "model": []},
        *({"runtime": "python", "model": MODEL | {"modelName": each}} for each in (None, "a b")),
        *({"runtime": "python", "model": MODEL | {"modelVersion": each}} for each in ("a/b", [1])),
        *({"runtime": "python", "model": MODEL | {"handler": each}} for each in (None, 1)),
    ],
    "MANIFEST.json": [{"Model-Archive-Version": 0.2}],
    "mms.toml": ["batch_size = 0", "bacth_size = 2", "batch_size ="],
}


def test_refusals_of_bad_files(empty, new_folder):
    top, replies = new_folder(), {}
    for name, contents in BAD_FILES.items():
        for content in contents:
            text = content if isinstance(content, str) else json.dumps(content)
            folder = write_files(top / "m", {name: text, "predictor.py": "", "handler.py": ""})
            replies[f"{name} {text}".replace('"', "'")] = summary(empty.try_load("x", folder))
            shutil.rmtree(folder)
    check_replies("refusals_files", replies)
