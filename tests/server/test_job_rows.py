"""Jobs stay on one version, read CSV, carry ids and set rows aside."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.released.models import save_all
from tests.support.packing import write_files
from tests.support.releases import HANDLER, ask, command, save_version, waiting_for
from tests.support.system import wait_for


def submit(server, folder, **job):
    reply = server.post("/jobs", json={"model": "m", "output": str(folder / "out"), **job})
    assert reply.ok, reply.text
    return reply.json()["job_id"]


def ended(server, job_id):
    return wait_for(lambda: (job := server.get(f"/jobs/{job_id}").json()["job_status"])["end_time"] and job)


def outputs(folder):
    return [json.loads(each.read_bytes()) for each in sorted((folder / "out").glob("*.json"))]


def test_a_job_stays_on_its_version_through_an_upload_and_a_restart(start_server, tmp_path):
    wait = waiting_for(tmp_path / "go")
    save_version(tmp_path / "store/m", "code", 1, f"(x == 2 and {wait}, x + 1)[1]")
    flags = ("--store", tmp_path / "store", "--store-poll", 0.1, "--state-dir", tmp_path / "state")
    server = start_server(*flags, "--http-workers", 1)
    job_id = submit(server, tmp_path, item_list={"items": [1, 2, 3, 4]})
    wait_for(lambda: outputs(tmp_path))
    save_version(tmp_path / "store/m", "code", 5)
    wait_for(lambda: server.describe("m")["modelVersion"] == "5")
    server.stop(9)
    (tmp_path / "go").touch()
    server = start_server(*flags, "--http-workers", 1)
    assert (ended(server, job_id)["model_version"], ask(server)) == ("1", 5)
    assert [each["predictions"] for each in outputs(tmp_path)] == [[2], [3], [4], [5]]


def test_a_job_on_code_with_no_version_stays_on_it(server, tmp_path):
    wait = waiting_for(tmp_path / "go")
    server.load("m", save_version(tmp_path / "m", "code", 1, f"({wait}, x + 1)[1]"))
    job_id = submit(server, tmp_path, item_list={"items": [0, 0]})
    server.load("m", save_version(tmp_path / "m", "code", 2), model_version=2)
    (tmp_path / "go").touch()
    assert ended(server, job_id)["status"] == "status_succeeded"
    assert outputs(tmp_path) == [{"predictions": [1]}] * 2


@pytest.mark.parametrize(("version", "changed"), [(None, None), (None, 1), ("1", 1), ("1", 2)])
def test_a_job_goes_on_after_a_new_load_only_if_its_files_are_the_same(server, tmp_path, version, changed):
    held, is_changed = f"(x == 2 and {waiting_for(tmp_path / 'go')}, x + 1)[1]", changed == 1
    first, _ = (save_version(tmp_path / "m", "code", number, held) for number in (1, 2))
    server.load("m", folder := first.parent if version else first)
    job_id = submit(server, tmp_path, item_list={"items": [1, 2, 3]}, model_version=version)
    wait_for(lambda: outputs(tmp_path) and server.in_flight("m"), "the second batch")
    with ThreadPoolExecutor() as pool:
        unloading = pool.submit(server.unload, "m")
        wait_for(lambda: server.get("/models/m").status_code == 404, "the unload to begin")
        (tmp_path / "go").touch()
        unloading.result()
    if changed:
        write_files(tmp_path / f"m/{changed}", {"handler.py": HANDLER.format(expression="100")})
    server.load("m", folder)
    assert ("would mix two models" in str(ended(server, job_id)["error"])) is is_changed
    assert [each["predictions"] for each in outputs(tmp_path)] == [[2], [3], [4]][: 2 if is_changed else 3]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("id,a,b\n007,1.5,1\n008,x,2\n009,3,3\n", "utf-8"),
        ("sep=;\r\nB;ID;A\r\n;;\r\n1;007;1,5\r\n\r\n2;008;x\r\n3;009;3\r\n;;\r\n", "utf-16"),
    ],
)
def test_csv_with_ids_and_a_bad_row(server, tmp_path, text, encoding):
    server.load("m", save_all(tmp_path / "saved") / "onnx/two")
    (tmp_path / "in.csv").write_bytes(text.encode(encoding))
    source = {"paths": [str(tmp_path / "in.csv")], "batch_size": 3}
    job = ended(server, submit(server, tmp_path, delimited_files=source, id_column="id", set_aside=True))
    (output,), (row,) = outputs(tmp_path), job["failed_rows"]
    assert output["ids"] == ["007", "008", "009"]
    assert output["predictions"] == [{"p": 1, "q": 1.5}, None, {"p": 3, "q": 3}]
    assert output["errors"] == [{"index": 1, "id": "008", "error": row["error"]}]
    assert ("'x'" in row["error"], "x" in row["item"].values()) == (True, True)
    assert (job["status"], job["rows_set_aside"]) == ("status_completed_with_failures", 1)


def test_csv_as_json_and_json_lines_with_ids_through_the_command(server, tmp_path):
    server.load("m", save_version(tmp_path / "m", "code", 1, "x"))
    write_files(
        tmp_path, {"a.csv": "key,n,zip\nk,1.5,01\n", "a.jsonl": '{"key": "k", "n": 1.5, "zip": "01"}'}
    )
    for file in ("a.csv", "a.jsonl"):
        command(
            server,
            "batch",
            "m",
            tmp_path / file,
            "-o",
            tmp_path / "out",
            "--id-column=key",
            "--payload=instances",
        )
    assert outputs(tmp_path) == [{"ids": ["k"], "predictions": [{"n": 1.5, "zip": "01"}]}] * 2


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.csv": "Sales\nid,a\n1,2,3"}, "line 3, has 3 fields, but line 2 has 2"),
        ({"a.csv": "a,b\n1,2"}, "lacks the id_column 'id'; it has a, b"),
        ({"a.csv": 'id,a\n1,"2'}, "is not CSV"),
        ({"a.csv": "id\n1", "b.jsonl": "{}"}, "set includes, or format"),
    ],
)
def test_bad_input_fails_the_job_before_any_work(server, tmp_path, files, cause):
    server.load("m", save_version(tmp_path / "m", "code", 1))
    source = {"paths": [str(write_files(tmp_path / "in", files))]}
    assert cause in ended(server, submit(server, tmp_path, delimited_files=source, id_column="id"))["error"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "id,x\na,1\nb,2,3\nc,y\nd,4\n", "line 3, has 3 fields"),
        ("a.jsonl", '{"id":"a","x":1}\n{"id":\n{"id":"c","x":"y"}\n{"id":"d","x":4}', "line 2, is not JSON"),
        ("a.jsonl", '{"id":"a","x":1}\n{"x":2}\n{"id":"c","x":"y"}\n{"id":"d","x":4}', "item 2 lacks the id"),
    ],
)
def test_a_line_that_cannot_be_read_is_set_aside(server, tmp_path, name, text, cause):
    server.load("m", save_version(tmp_path / "m", "code", 1, "x['x'] + 1"))
    source = {"paths": [str(write_files(tmp_path / "in", {name: text}))], "batch_size": 4}
    options = {"id_column": "id", "set_aside": True, "payload": "instances", "attempts": 1}
    job = ended(server, submit(server, tmp_path, delimited_files=source, **options))
    (output,) = outputs(tmp_path)
    assert (output["ids"], output["predictions"]) == (["a", None, "c", "d"], [2, None, None, 5])
    assert [each["index"] for each in output["errors"]] == [1, 2]
    assert cause in output["errors"][0]["error"] == job["failed_rows"][0]["error"]


def test_a_batch_whose_rows_all_fail_is_given_up(server, tmp_path):
    server.load("m", save_version(tmp_path / "m", "code", 1))
    items = {"items": ["a", "b"], "batch_size": 2}
    job = ended(server, submit(server, tmp_path, item_list=items, set_aside=True, attempts=1))
    assert (len(job["failed_batches"]), job["rows_set_aside"], outputs(tmp_path)) == (1, 0, [])
