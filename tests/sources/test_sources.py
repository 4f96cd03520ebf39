"""Each scheme against a real server: moto for S3, and gcp-storage-emulator for GCS."""

import contextlib
import gzip
import os
import socket
import subprocess
import sys
import threading
import time
import uuid

import pytest

from mms import sources
from mms.core.errors import BadRequest, Conflict, Error, Forbidden, TooLarge, Unavailable
from mms.sources import s3, transfer
from tests.sources import web
from tests.support.packing import write_files
from tests.support.system import free_ports, is_listening, wait_for

site = web.site


@pytest.fixture(scope="module")
def gcs_endpoint(tmp_path_factory):
    port = free_ports(1)[0]
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "-qM", "-H127.0.0.1", f"--port={port}"]
    with subprocess.Popen(command, cwd=tmp_path_factory.mktemp("gcs")) as process:
        try:
            wait_for(lambda: process.poll() is not None or is_listening(port), "the emulator to start")
            assert process.poll() is None
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(params=["local", "s3", "gs"])
def store(request, tmp_path_factory, monkeypatch):
    """A store's url, and a function that writes texts below it."""
    if request.param == "local":
        folder = tmp_path_factory.mktemp("store")
        return str(folder), lambda files: write_files(folder, files)
    if request.param == "s3":
        bucket = request.getfixturevalue("bucket")
        return f"s3://{bucket.name}/in", lambda files: bucket.put({f"in/{k}": v for k, v in files.items()})
    from google.cloud.storage import Client

    monkeypatch.setenv("STORAGE_EMULATOR_HOST", request.getfixturevalue("gcs_endpoint"))
    bucket = Client.create_anonymous_client().create_bucket(uuid.uuid4().hex, project="test")
    return f"gs://{bucket.name}/in", lambda files: [
        bucket.blob(f"in/{key}").upload_from_string(text) for key, text in files.items()
    ]


def fetch(snapshot, destination, **options):
    defaults = {"cancelled": threading.Event(), "report": lambda _: None, "max_bytes": 1000}
    return sources.download(snapshot, destination, **defaults | options)


def contents(folder):
    return {str(each.relative_to(folder)): each.read_text() for each in folder.rglob("*") if each.is_file()}


def test_entries(store):
    url, put = store
    put(dict.fromkeys(["a/1/w", "a.zip", "b.tar.gz", "c.onnx", ".d/w", "e.tmp/w", "notes.txt", "f g/w"], "x"))
    expected = {"a": f"{url}/a", "b": f"{url}/b.tar.gz", "c": f"{url}/c.onnx"}
    unread = {"notes": f"{url}/notes.txt"} if sources.is_remote(url) else {}
    assert sources.entries(url) == expected | unread
    if not sources.is_remote(url):
        for name in ["a", "b", "c", "e.tmp", "notes.txt", "b.tar.gz", "..", "x" * 255]:
            assert sources.entry(url, name) == expected.get(name)
    with pytest.raises(Unavailable):
        sources.entries(url.removesuffix("/in") + "-absent")


def test_a_folder_arrives_in_parts_and_then_only_what_changed(store, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "PART_BYTES", 4)
    url, put = store
    files = {"a": "0123456789", "deep/b": "b", "deep/c d": "c", "empty": ""}
    put({f"m/{name}": text for name, text in files.items()} | {"m2/other": "x"})
    first = sources.snapshot(f"{url}/m")
    assert (first.size, first.is_file) == (12, False)
    old = fetch(first, tmp_path / "old")
    assert contents(old) == files
    put({"m/.hidden": "x", "m/__pycache__/x": "x"})
    assert sources.snapshot(f"{url}/m").fingerprint == first.fingerprint
    put({"m/deep/b": "new"})
    second = sources.snapshot(f"{url}/m")
    assert second.fingerprint != first.fingerprint
    new = fetch(second, tmp_path / "new", previous=(first, old))
    assert (contents(old), contents(new)) == (files, files | {"deep/b": "new"})
    assert (new / "a").samefile(old / "a")


def test_a_file_and_the_failures_that_leave_nothing(store, tmp_path):
    url, put = store
    put({"m.onnx": "weights"})
    assert sources.snapshot(f"{url}/m") is None
    snapshot = sources.snapshot(f"{url}/m.onnx")
    assert fetch(snapshot, tmp_path / "good") == tmp_path / "good/m.onnx"
    with pytest.raises(TooLarge):
        fetch(snapshot, tmp_path / "bad", max_bytes=6)
    (cancelled := threading.Event()).set()
    with pytest.raises(Error, match="cancelled"):
        fetch(snapshot, tmp_path / "bad", cancelled=cancelled)
    put({"m.onnx": "other weights"})
    with pytest.raises(Conflict):
        fetch(snapshot, tmp_path / "bad")
    assert os.listdir(tmp_path) == ["good"]
    assert contents(tmp_path) == {"good/m.onnx": "weights"}


def test_links_are_followed_but_not_in_circles(tmp_path):
    write_files(tmp_path, {"m/w": "w", "shared/v": "v"})
    for name, target in {"to": "../shared", "up": "..", "same": ".", "loop": "loop", "none": "x"}.items():
        (tmp_path / "m" / name).symlink_to(target)
    os.mkfifo(tmp_path / "m/pipe")
    assert contents(fetch(sources.snapshot(str(tmp_path / "m")), tmp_path / "out")) == {"w": "w", "to/v": "v"}


@pytest.mark.parametrize("key", ["m/../x", "m//x", "m/w/x"])
def test_a_key_that_is_no_path_is_refused(bucket, tmp_path, key):
    bucket.put({"m/w": "w", key: "x"})
    with pytest.raises(BadRequest):
        fetch(sources.snapshot(f"s3://{bucket.name}/m"), tmp_path / "out")
    assert not os.listdir(tmp_path)


def test_damage_on_the_way_is_found(bucket, tmp_path, monkeypatch):
    bucket.put({"m/w": "abc"})
    read = s3.read
    monkeypatch.setattr(s3, "read", lambda part, write: read(part, lambda chunk: write(chunk.upper())))
    monkeypatch.setattr(transfer, "_PAUSES_S", ())
    with pytest.raises(Unavailable, match="md5"):
        fetch(sources.snapshot(f"s3://{bucket.name}/m"), tmp_path / "out")


@pytest.mark.parametrize("url", ["s3://bucket/m", "gs://bucket/m", "{}/m.zip?signature=secret"])
def test_a_source_that_is_down_is_not_absent(url, monkeypatch):
    closed = f"http://127.0.0.1:{free_ports(1)[0]}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", closed)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", closed)
    with pytest.raises(Unavailable) as raised:
        sources.snapshot(url.format(closed))
    assert "secret" not in raised.value.message


def test_http_retries_and_keeps_secrets(site, tmp_path):
    site.pages = {"/m.zip": "/real", "/real": [b"data", 503, b"data"], "/locked": 403, "/round": "/round"}
    lines, snapshot = [], sources.snapshot(f"{site.url}/m.zip?signature=secret")
    assert fetch(snapshot, tmp_path / "out", report=lines.append).read_text() == "data"
    assert "m.zip" in lines[-1]
    assert "secret" not in lines[-1]
    assert sources.snapshot(f"{site.url}/absent") is None
    for page, cause in {"locked": "403", "round": "redirects"}.items():
        with pytest.raises(Unavailable, match=cause):
            sources.snapshot(f"{site.url}/{page}")


def test_http_is_bounded_without_a_size_and_by_the_prefixes(site, tmp_path):
    site.pages, site.tells_size = {"/ok/m": [b"data", b"data", "/other"]}, False
    allowed = [f"{site.url}/ok"]
    snapshot = sources.snapshot(f"{site.url}/ok/m", allowed)
    with pytest.raises(TooLarge):
        fetch(snapshot, tmp_path / "out", max_bytes=3)
    with pytest.raises(Forbidden, match="--allow-url"):
        fetch(snapshot, tmp_path / "out", allowed=allowed)
    assert "/other" not in site.asked


def test_objects_that_gcs_stores_compressed_arrive_inflated(gcs_endpoint, tmp_path, monkeypatch):
    from google.cloud.storage import Client

    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_endpoint)
    bucket = Client.create_anonymous_client().create_bucket(uuid.uuid4().hex, project="test")
    packed = gzip.compress(b"a" * 500)
    for name, content in {"handler.py": packed, "once.gz": packed, "twice.gz": gzip.compress(packed)}.items():
        (blob := bucket.blob(f"m/{name}")).upload_from_string(content)
        blob.content_encoding = "gzip"
        blob.patch()
    folder = fetch(snapshot := sources.snapshot(f"gs://{bucket.name}/m"), tmp_path / "m", max_bytes=2000)
    assert [each.read_bytes() for each in sorted(folder.iterdir())] == [b"a" * 500, packed, packed]
    with pytest.raises(TooLarge):
        fetch(snapshot, tmp_path / "small", max_bytes=400)


@pytest.mark.parametrize(
    "head", [b"HTTP/1.1 200 OK\r\nA: ", b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n"]
)
def test_a_server_that_trickles_is_given_up(tmp_path, monkeypatch, head):
    monkeypatch.setattr("mms.sources.http.SCAN_S", 0.5)
    monkeypatch.setattr(transfer, "_STALL_S", 0.3)
    monkeypatch.setattr(transfer, "REPORT_S", 0.05)

    def trickle(listener):
        with contextlib.suppress(OSError):
            while True:
                with contextlib.suppress(ConnectionError), listener.accept()[0] as connection:
                    connection.sendall(head)
                    for _ in range(100):
                        time.sleep(0.03)
                        connection.sendall(b"x")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, args=[listener], daemon=True).start()
        with pytest.raises(Unavailable, match=r"did not answer in full|stalled"):
            fetch(sources.snapshot(f"http://127.0.0.1:{listener.getsockname()[1]}/m.tar"), tmp_path / "m")
