import contextlib
import os
import shutil
import signal
import tarfile
import textwrap
import time

import pytest

from tests.support.faults import traffic, wait_for_more
from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import is_listening, wait_for

HANDLER = """
    import os, time
    print("loading {answer}")
    def handle(data, context):
        if data and (folder := bytes(data[0]["body"]).decode()):
            open(folder + "/held", "w").close()
            while not os.path.exists(folder + "/go"):
                time.sleep(0.01)
        return data and ["{answer}"]
"""
GREEDY = "raise MemoryError\ndef handle(data, context): pass"
SLOW = """
    import os, time
    open("{folder}/held", "w").close()
    while not os.path.exists("{folder}/go"):
        time.sleep(0.01)
    def handle(data, context):
        return data and ["slow"]
"""


def publish(store, name, answer=None, **files):
    write_files(store / name, {"handler.py": HANDLER.format(answer=answer or name), **files})


def loaded(server):
    return set(server.get("/models").json())


def status_in_store(server, name):
    return {each["modelName"]: each["status"] for each in server.get("/store").json()["models"]}.get(name)


@pytest.fixture(scope="module")
def _serving(start_lasting_server, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    flags = ("--max-models", 2, "--max-disk-mb", 3, "--store-poll", 0.1, "--http-workers", 2)
    server = start_lasting_server("--store", store, *flags, env={"MMS_MODEL_ROOT": ""})
    yield server, store
    server.stop()


@pytest.fixture
def store(_serving):
    server, store = _serving
    yield store
    for entry in store.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    server.unload_all()


@pytest.fixture
def server(_serving):
    return _serving[0]


def test_many_callers_of_a_cold_model_cause_one_load(server, store, pool):
    publish(store, "once")
    publish(store, "other")
    assert set(pool.map(lambda _: server.invoke("once").text, range(16))) == {"once"}
    assert server.log.count("loading once") == 1
    assert "not in the store" in error_of(server.invoke("unknown"), 404)
    listed = wait_for(lambda: len(rows := server.get("/store").json()["models"]) == 2 and rows)
    assert [(each["modelName"], each["status"]) for each in listed] == [
        ("once", "READY"),
        ("other", "STORED"),
    ]


def test_an_archive_is_served_on_every_route(server, store, models):
    with tarfile.open(store / "half.tar.gz", "w:gz") as tar:
        tar.add(models / "half", ".")
    assert server.post("/v1/models/half:predict", json={"inputs": 2}).json() == {"outputs": 3}


def test_the_least_recently_used_gives_way(server, store):
    for name in "abc":
        publish(store, name)
    assert [server.invoke(name).text for name in "abac"] == list("abac")
    assert loaded(server) == {"a", "c"}


def test_pinned_and_explicit_models_stay(server, store):
    publish(store, "pinned", **{"mms.toml": "pinned = true"})
    for name in ("explicit", "third", "evictable"):
        publish(store, name)
    assert [server.invoke(name).status_code for name in ("pinned", "evictable")] == [200, 200]
    server.load("explicit", store / "explicit")
    assert "--max-models" in error_of(server.invoke("third"), 507)
    assert loaded(server) == {"pinned", "explicit"}
    assert status_in_store(server, "third") != "CACHED"


def test_a_model_in_use_is_not_evicted(server, store, pool, tmp_path):
    for name in "abc":
        publish(store, name)
    running = pool.submit(server.invoke, "a", data=str(tmp_path))
    wait_for((tmp_path / "held").exists)
    assert [server.invoke(name).text for name in "bcb"] == list("bcb")
    assert loaded(server) == {"a", "b"}
    (tmp_path / "go").touch()
    assert running.result().text == "a"


def test_when_the_cache_thrashes_everyone_gets_a_turn_within_the_limit(server, store):
    with contextlib.ExitStack() as stack:
        replies = {}
        for name in "abcd":
            publish(store, name)
            replies[name] = stack.enter_context(
                traffic(lambda name=name: server.invoke(name).text, clients=3)
            )
        for name in "abcd":
            wait_for_more(replies[name], 5)
            assert len(loaded(server)) <= 2
    assert {name: set(texts) for name, texts in replies.items()} == {name: {name} for name in "abcd"}


@pytest.mark.parametrize("second", ["b", "bGPU"])
def test_the_disk_limit_evicts_too_whatever_the_name(server, store, second):
    for name, size in (("a", 2), (second, 2), ("huge", 4)):
        publish(store, name, weights="x" * size * 2**20)
    assert [server.invoke(name).text for name in ("a", second)] == ["a", second]
    assert "--max-disk-mb" in error_of(server.invoke("huge"), 507)
    assert loaded(server) == {second}


def test_a_folder_with_one_archive_counts_as_unpacked(server, store, tmp_path):
    for name, size in (("small", 0), ("huge", 4)):
        publish(tmp_path, name, weights="x" * size * 2**20)
        shutil.make_archive(store / name / "model", "gztar", tmp_path / name)
    assert server.invoke("small").text == "small"
    assert "--max-disk-mb" in error_of(server.invoke("huge"), 507)


@pytest.mark.parametrize(
    "files", [{"handler.py": GREEDY}, {"weights": "x" * 2 * 2**20}], ids=["memory", "disk"]
)
def test_an_upload_that_does_not_fit_leaves_the_old_one_serving(server, store, files):
    publish(store, "grown", "old", weights="y" * 3 * 2**19 if "weights" in files else "")
    assert server.invoke("grown").text == "old"
    workers = [each["pid"] for each in server.workers("grown")]
    write_files(store / "grown", files)
    assert "Memory exhausted" in wait_for(lambda: server.describe("grown").get("error"))
    assert [each["pid"] for each in server.workers("grown")] == workers
    server.unload("grown")
    assert server.invoke("grown").text == "old"  # from the good copy, or as the new one now fits alone


def test_a_model_that_cannot_fit_leaves_the_cache_alone(server, store):
    write_files(store / "greedy", {"handler.py": GREEDY})
    publish(store, "a")
    assert server.invoke("a").text == "a"
    for reply in (server.invoke("greedy"), server.try_load("other", store / "greedy")):
        assert error_of(reply, 507).count("Memory exhausted") == 1
    assert loaded(server) == {"a"}


def test_an_entry_that_got_a_slot_in_vain_gets_no_other_until_it_changes(server, store):
    write_files(store / "fetched", {"handler.py": GREEDY})
    for each in "ab":
        publish(store, each)
    for left in ({"b"}, {"a", "b"}):
        assert [server.invoke(each).text for each in "ab"] == ["a", "b"]
        assert "MemoryError" in error_of(server.invoke("fetched"), 507)
        assert loaded(server) == left
    assert 'mms_loads_total{model="fetched",result="failure"} 1\n' in server.get("/metrics").text
    publish(store, "fetched", "modest")
    assert server.invoke("fetched").text == "modest"


@pytest.mark.parametrize("name", ["requested", "posted"])
def test_a_shortage_that_has_passed_is_not_held_against_a_model(server, store, tmp_path, name):
    def load():
        return server.invoke(name) if name == "requested" else server.try_load(name, store / name)

    (short := tmp_path / "short").touch()
    code = f"import os\nif os.path.exists({str(short)!r}): raise MemoryError\nhandle = lambda *_: [0]"
    write_files(store / name, {"handler.py": code})
    for each in "ab":
        publish(store, each)
        server.invoke(each)
    assert load().status_code == 507
    short.unlink()
    if name == "posted":  # An operator's load may take a slot again.
        server.invoke("a")
    assert load().status_code == 200


def test_a_request_waits_for_the_slot_of_a_model_that_is_being_replaced(server, store, pool, tmp_path):
    for each in ("kept", "replaced", "waiting"):
        publish(store, each)
    server.load("kept", store / "kept")
    server.invoke("replaced")
    write_files(store / "replaced", {"handler.py": SLOW.format(folder=tmp_path)})
    wait_for((tmp_path / "held").exists)
    assert server.invoke("replaced").text == "replaced"
    waiting = pool.submit(server.invoke, "waiting")
    wait_for(lambda: waiting.done() or status_in_store(server, "waiting") == "PENDING")
    with pytest.raises(TimeoutError):
        waiting.result(0.3)
    (tmp_path / "go").touch()
    assert waiting.result().text == "waiting"


def test_a_shortage_of_ports_evicts_only_their_holder(start_server, models, tmp_path):
    publish(tmp_path, "handler")
    shutil.copytree(models / "half", tmp_path / "graph")
    # These are below the ephemeral ports, which any connection may take.
    low = next(port for port in range(22000, 23000, 2) if not any(map(is_listening, (port, port + 1))))
    server = start_server("--store", tmp_path, "--port-range", f"{low}-{low + 1}", "--http-workers", 1)
    assert (server.invoke("handler").text, server.predict("graph", [2])) == ("handler", [3])
    assert server.try_load("later", models / "half", synchronous=False).status_code == 202
    wait_for(lambda: server.describe("later")["status"] != "PENDING")
    assert (server.predict("later", [2]), loaded(server)) == ([3], {"handler", "later"})
    assert "ports" in error_of(server.invoke("graph"), 507)
    assert loaded(server) == {"handler", "later"}


def test_a_shortage_at_a_restart_does_not_fail_the_model(server, store, tmp_path):
    script = f"import os\nif os.path.exists({str(tmp_path / 'short')!r}): raise MemoryError\n"
    write_files(store / "short", {"handler.py": script + "def handle(data, context): return data and ['ok']"})
    assert server.invoke("short").text == "ok"
    (tmp_path / "short").touch()
    os.kill(server.workers("short")[0]["pid"], signal.SIGKILL)
    wait_for(lambda: "Memory exhausted" in str(server.describe("short")["lastError"]))
    (tmp_path / "short").unlink()
    assert server.invoke("short").text == "ok"


def test_an_unload_cancels_a_first_load(server, store, pool, tmp_path):
    write_files(store / "cold", {"handler.py": SLOW.format(folder=tmp_path)})
    waiting = pool.submit(server.invoke, "cold")
    wait_for((tmp_path / "held").exists)
    assert server.unload("cold").status_code == 200
    assert "cancelled" in error_of(waiting.result(), 409)
    assert not server.descendants("mms:cold")


def test_a_change_of_settings_during_a_reload_is_kept(server, store, tmp_path):
    publish(store, "scaled")
    server.invoke("scaled")
    write_files(store / "scaled", {"handler.py": SLOW.format(folder=tmp_path)})
    wait_for((tmp_path / "held").exists)
    assert server.request("PUT", "/models/scaled?min_worker=2").ok
    (tmp_path / "go").touch()
    wait_for(lambda: server.invoke("scaled").text == "slow")
    wait_for(lambda: len(server.workers("scaled")) == 2)


def test_an_entry_cannot_name_a_handler_outside_the_roots(server, store, tmp_path):
    publish(tmp_path, "outside")
    publish(store, "astray", **{"mms.toml": f'handler = "{tmp_path}/outside/handler.py"'})
    assert "--model-root" in error_of(server.invoke("astray"), 503)


def test_a_broken_model_is_tried_once_until_it_changes(server, store):
    write_files(store / "m", {"handler.py": "print('trying broken'); 1 / 0\ndef handle(d, c): pass"})
    for _ in range(5):
        assert "ZeroDivisionError" in error_of(server.invoke("m"), 503)
    assert server.log.count("[m] trying broken") == 1
    publish(store, "m", "mended")
    wait_for(lambda: server.invoke("m").text == "mended")


def test_uploads_deploy_without_a_gap(server, store, models):
    def upload(version, source):
        shutil.copytree(source, store / ".staging")
        (store / ".staging").rename(store / "m" / str(version))

    (store / "m").mkdir()
    upload(1, models / "versions" / "1")
    with traffic(lambda: server.predict("m", [0])[0], clients=2) as answers:
        write_files(store / "m", {"2/saved_model.pb": "half of it"})
        assert "saved_model.pb" in wait_for(lambda: server.describe("m").get("error"))
        assert set(answers) == {1}
        upload(3, models / "versions" / "2")
        wait_for(lambda: answers[-1] == 2)
    shutil.rmtree(store / "m" / "3")
    server.unload("m")
    assert server.predict("m", [0]) == [1]
    shutil.rmtree(store / "m")
    wait_for(lambda: not loaded(server))
    assert error_of(server.invoke("m"), 404)


def test_code_in_numbered_folders_is_versioned_too(server, store):
    publish(store / "m", "1", "first")
    assert server.invoke("m").text == "first"
    publish(store / "m", "2", "second")
    wait_for(lambda: server.invoke("m").text == "second")
    assert server.describe("m")["modelVersion"] == "2"


def test_cached_models_outlast_the_store(server, store):
    for name in "abc":
        publish(store, name)
        server.invoke(name)
    os.rename(store, away := store.with_name("away"))
    try:
        wait_for(lambda: "the store cannot be listed" in server.log)
        assert [server.invoke(name).text for name in "cab"] == list("cab")
    finally:
        os.rename(away, store)
    wait_for(lambda: "the store can be reached again" in server.log)


def test_under_sagemaker_the_platform_evicts(start_server, tmp_path):
    for name in "ab":
        publish(tmp_path, name)
    server = start_server("--store", tmp_path, "--max-models", 1, env={"SAGEMAKER_MULTI_MODEL": "true"})
    assert server.invoke("a").text == "a"
    assert error_of(server.invoke("b"), 507).startswith("Memory exhausted")


def test_a_bucket_is_followed_and_idle_models_go(start_server, bucket):
    bucket.put({"models/m/handler.py": textwrap.dedent(HANDLER).format(answer="first")})
    bucket.put({"models/notes.txt": "no model"})
    server = start_server(
        "--store",
        f"s3://{bucket.name}/models",
        "--store-poll",
        0.2,
        "--unload-idle",
        1.5,
        "--http-workers",
        1,
    )
    with traffic(lambda: time.sleep(0.01) or server.invoke("m").text, clients=1) as answers:
        bucket.put({"models/m/handler.py": textwrap.dedent(HANDLER).format(answer="second")})
        wait_for(lambda: answers[-1] == "second")
    assert set(answers) == {"first", "second"}
    wait_for(lambda: [each["status"] for each in server.get("/store").json()["models"]] == ["CACHED"])
