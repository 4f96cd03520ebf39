"""A running model does not change when its files do."""

import os
import shutil
import signal

import numpy as np
import onnx
import pytest

from mms.supervisor.policy.restart import MAX_FAILURES
from tests.server.test_onnx import doubler, save
from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import wait_for

HANDLER = """
    import os
    weights = open("weights.txt").read()
    def handle(data, context):
        if data:
            import helper
            return [f"{0} {{helper.NAME}} {{weights}} {{os.path.dirname(__file__)}}"]
"""
BROKEN = "import os; open(f'attempt-{os.getpid()}', 'w').close(); raise ValueError"
TABLE = "g (int64[N] i) => (float[N] y) <float[4096] t = {" + "3, " * 4095 + "3}> { y = Gather(t, i) }"


def release(folder, name):
    return write_files(folder, {"handler.py": HANDLER.format(name), "helper.py": f"NAME = {name!r}"})


def scale(server, count):
    assert server.request("PUT", f"/models/m?min_worker={count}&synchronous=true").status_code == 200


def answers(server):
    return {server.invoke("m", data="x").text for _ in range(12)}


def restart(server):
    os.kill(pid := server.workers("m")[0]["pid"], signal.SIGKILL)
    wait_for(lambda: [each for each in server.workers("m") if each["pid"] != pid])


def test_edited_code_reaches_no_instance(server, tmp_path):
    server.load("m", write_files(release(tmp_path, "old"), {"weights.txt": "1"}))
    release(tmp_path, "new")
    scale(server, 2)
    assert answers(server) == {f"old old 1 {tmp_path}"}
    restart(server)
    assert answers(server) == {f"old old 1 {tmp_path}"}
    server.unload("m")
    server.load("m", tmp_path)
    assert answers(server) == {f"new new 1 {tmp_path}"}


def test_a_changed_file_that_is_not_copied_replaces_all_instances_with_a_warning(server, tmp_path):
    server.load("m", write_files(release(tmp_path, "old"), {"weights.txt": "1"}))
    write_files(release(tmp_path, "new"), {"weights.txt": "2"})
    assert answers(server) == {f"old old 1 {tmp_path}"}
    scale(server, 2)
    assert answers(server) == {f"new new 2 {tmp_path}"}
    assert server.log.count(f"{tmp_path}/weights.txt has changed since the load") == 1


@pytest.mark.parametrize("url", ["", "model.onnx"])
def test_external_data_that_is_overwritten_in_place(server, tmp_path, url):
    save(tmp_path / "model.onnx", TABLE, save_as_external_data=True, location="t.data")
    server.load("m", tmp_path / url)
    with (tmp_path / "t.data").open("r+b") as file:
        file.write(np.full(2048, 7, np.float32).tobytes())
    assert server.predict("m", [0, 4000]) == [3, 3]
    (tmp_path / "t.data").write_bytes(b"")
    restart(server)
    assert server.predict("m", [0, 4000]) == [3, 3]


def test_a_saved_model_outlives_its_folder(server, models, tmp_path):
    server.load("m", folder := shutil.copytree(models / "half", tmp_path / "m"))
    shutil.rmtree(folder)
    restart(server)
    assert server.predict("m", [2]) == [3]


def test_without_copies_one_version_serves_at_a_time(server, tmp_path):
    server.load("m", doubler(tmp_path / "model.onnx"), copy_files=False)
    doubler(tmp_path / "model.onnx", 3)
    scale(server, 2)
    assert {server.predict("m", [[1, 1]])[0][0] for _ in range(12)} == {3}


def test_an_error_names_the_users_file_and_not_the_copy(server, tmp_path):
    (file := tmp_path / "model.onnx").write_text("nonsense")
    assert f"from {file} failed" in error_of(server.try_load("m", tmp_path), 500)


def test_the_store(start_server, tmp_path):
    store = tmp_path / "store"
    for name in ("old", "new"):
        os.utime(doubler(tmp_path / name / "model.onnx", 2 if name == "old" else 3), (0, 0))
    write_files(store, {"My Model/handler.py": ""})
    (store / "m").symlink_to(tmp_path / "old")
    options = {"save_as_external_data": True, "location": "split.onnx.data", "size_threshold": 0}
    onnx.save(onnx.load(tmp_path / "old/model.onnx"), store / "split.onnx", **options)
    server = start_server("--store", store, "--store-poll", 0.1, "--http-workers", 1)
    assert server.predict("m", [[1, 1]]) == [[2, 2]]
    (tmp_path / "new/model.onnx").rename(tmp_path / "old/model.onnx")  # It has the same size and time.
    wait_for(lambda: server.predict("m", [[1, 1]]) == [[3, 3]])
    assert "Put both in a folder" in error_of(server.invoke("split", json=[[1, 1]]), 503)
    assert server.log.count("'My Model' is not served") == 1


@pytest.mark.parametrize("megabytes", [4, 129])
def test_a_large_graph_keeps_its_external_data(server, tmp_path, megabytes):
    path = save(tmp_path / "model.onnx", TABLE, save_as_external_data=True, location="t.data")
    model = onnx.load(path, load_external_data=False)
    model.doc_string = "x" * (megabytes << 20)
    path.write_bytes(model.SerializeToString())
    server.load("m", tmp_path)
    path.unlink()
    assert server.predict("m", [0]) == [3]


@pytest.mark.parametrize("folder", ["assets", "variables", "src/code"])
def test_files_are_watched_whatever_their_folder_is_called(server, tmp_path, folder):
    handler = f"text = open('{folder}/a.txt').read()\ndef handle(data, context): return data and [text]"
    server.load("m", write_files(tmp_path, {"handler.py": handler, f"{folder}/a.txt": "1"}))
    write_files(tmp_path, {f"{folder}/a.txt": "2"})
    scale(server, 2)
    assert answers(server) == {"2"}


def test_changed_files_that_cannot_load_do_not_end_a_working_model(server, tmp_path):
    server.load("m", write_files(release(tmp_path, "old"), {"weights.txt": "1"}))
    write_files(tmp_path, {"handler.py": BROKEN, "weights.txt": "2"})
    server.request("PUT", "/models/m?min_worker=2")
    wait_for(lambda: len(list(tmp_path.glob("attempt-*"))) > MAX_FAILURES + 1)
    assert answers(server) == {f"old old 1 {tmp_path}"}
    release(tmp_path, "new")
    wait_for(lambda: answers(server) == {f"new new 2 {tmp_path}"}, timeout=60)


@pytest.mark.parametrize(("first", "second"), [("1.pt", "2.pt"), (".env", ".env")])
def test_a_further_checkpoint_and_a_changed_env_file_are_noticed(server, tmp_path, first, second):
    handler = f"""
        import pathlib
        text = max(pathlib.Path().glob("*{first[-3:]}")).read_text()
        def handle(data, context): return data and [text]
    """
    server.load("m", write_files(tmp_path, {"handler.py": handler, first: "1"}))
    write_files(tmp_path, {second: "2"})
    scale(server, 2)
    assert answers(server) == {"2"}
