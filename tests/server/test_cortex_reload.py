"""The cache behind a Cortex predictor's client, with its polls made by hand."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mms.core.errors import NotFound, Unavailable
from mms.instance.conventions.cortex.models import ModelStore
from mms.loading.detection.cortex_options import Models
from tests.support.packing import write_files
from tests.support.system import free_ports


def described(url, memory=None, disk=None):
    return Models(dir=str(url), cache_size=memory, disk_cache_size=disk)


def settle(store):
    store.refresh()
    store.refresh()


def read_number(name, path):
    return int((path / "w").read_text())


@pytest.mark.parametrize("size", [None, 1])
def test_changes_are_followed_once_they_settle_and_load(tmp_path, size):
    folder = write_files(tmp_path / "models", {"a/1/w": "1"})
    store = ModelStore(described(folder, size, size), tmp_path / "cache", read_number)
    assert store.get("a", "latest") == 1
    write_files(folder, {"a/1/w": "11"})
    store.refresh()
    assert store.get("a", "latest") == 1
    store.refresh()
    assert store.get("a", "latest") == 11

    shutil.rmtree(folder / "a/1")
    write_files(folder, {"a/2/w": "broken"})
    settle(store)
    assert store.get("a", "latest") == 11
    write_files(folder, {"a/2/w": "2", "b/w": "7"})
    settle(store)
    assert store.catalogue.versions == {"a": [2], "b": [1]}
    assert (store.get("a", "latest"), store.get("b", 1)) == (2, 7)

    shutil.rmtree(folder / "a")
    settle(store)
    with pytest.raises(NotFound):
        store.get("a", "latest")
    shutil.rmtree(folder)
    settle(store)
    assert store.get("b", 1) == 7


def test_the_old_version_answers_while_the_new_one_loads(tmp_path):
    folder, during = write_files(tmp_path / "models", {"a/w": "1"}), []

    def load(name, path):
        if (number := read_number(name, path)) > 1:
            with ThreadPoolExecutor(1) as pool:
                during.append(pool.submit(store.get, "a", "latest").result(10))
        return number

    store = ModelStore(described(folder, 1, 1), tmp_path / "cache", load)
    store.get("a", "latest")
    write_files(folder, {"a/w": "22"})
    settle(store)
    assert (during, store.get("a", "latest")) == ([1], 22)


def test_both_tiers_make_room_first_and_outlast_the_source(bucket, tmp_path, monkeypatch, capsys):
    bucket.put({f"{name}/w": name for name in "abcd"})
    loads, together = [], threading.Barrier(8)

    def load(name, path):
        assert len(list(tmp_path.iterdir())) <= 3
        loads.append(name)
        return (path / "w").read_text()

    store = ModelStore(described(f"s3://{bucket.name}", 2, 3), tmp_path, load)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: (together.wait(), store.get("a", "latest")), range(8)))
        assert [store.get(name, 1) for name in "bacabd"] == list("bacabd")
        assert loads == list("abcbd")
        assert capsys.readouterr().out.count("downloaded") == 4
        assert list(pool.map(store.get, "abcd" * 4, [1] * 16)) == list("abcd" * 4)

    assert [store.get(name, 1) for name in "abd"] == list("abd")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_ports(1)[0]}")
    store.refresh()
    with pytest.raises(Unavailable):
        store.get("c", 1)
    assert [store.get(name, 1) for name in "abd"] == list("abd")


def test_a_poller_that_dies_ends_the_process(tmp_path):
    models = Models(dir=str(write_files(tmp_path, {"a/w": "1"})), poll_s=0.01)
    script = f"""
import time
from mms.instance.conventions.cortex import models
from mms.instance.conventions.cortex import environment
environment.watch_threads()
from mms.loading.detection.cortex_options import Models
store = models.ModelStore({models}, None, None)
store.refresh = None
store.follow()
time.sleep(30)
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == 1
    assert "the instance ends" in ended.stderr
