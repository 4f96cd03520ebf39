"""`POST /models` with urls, and Cortex projects whose models are in a bucket."""

import io
import tarfile

from tests.server.test_cortex import project
from tests.sources import web
from tests.support.server import error_of
from tests.support.system import wait_for

site = web.site

HANDLER = b"def handle(data, context): return ['remote'] * len(data or ())"
TENSORFLOW = """
class TensorFlowPredictor:
    def __init__(self, tensorflow_client, config): self.client = tensorflow_client
    def predict(self, payload): return self.client.predict([1], *payload)["y"]
"""


def archive():
    member = tarfile.TarInfo("handler.py")
    member.size = len(HANDLER)
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        tar.addfile(member, io.BytesIO(HANDLER))
    return packed.getvalue()


def upload(bucket, prefix, folder):
    files = (each for each in folder.rglob("*") if each.is_file())
    bucket.put({f"{prefix}/{each.relative_to(folder)}": each.read_bytes() for each in files})


def test_urls_load_only_under_the_prefixes(bucket, site, start_server):
    s3, http = f"s3://{bucket.name}/ok", f"{site.url}/ok"
    bucket.put({"ok/folder/handler.py": HANDLER, "ok/m.tar.gz": archive(), "ok2/m.tar.gz": archive()})
    site.pages = {
        "/ok/m.tar.gz": archive(),
        "/ok/in": "m.tar.gz",
        "/ok/out": "/m.tar.gz",
        "/m.tar.gz": archive(),
    }
    server = start_server("--multi-model", "--allow-url", s3, "--allow-url", http)
    for index, url in enumerate(
        [f"{s3}/folder", f"{s3}/m.tar.gz", f"{http}/m.tar.gz", f"{http}/in?key=secret"]
    ):
        server.load(f"m{index}", url)
        assert server.invoke(f"m{index}").text == "remote"
    for url in [f"{s3}2/m.tar.gz", f"{site.url}/m.tar.gz", f"{http}/%2e%2e/m.tar.gz", f"{http}/out"]:
        assert "--allow-url" in error_of(server.try_load("no", url), 403)
    assert "/m.tar.gz" not in site.asked
    for url in [f"{s3}/absent", f"{http}/absent"]:
        assert url in error_of(server.try_load("no", url), 404)
    assert f"downloaded {s3}/folder" in server.log
    assert "secret" not in server.log


def test_a_tensorflow_predictor_follows_its_models(bucket, start_server, models, tmp_path):
    upload(bucket, "ok/add/1", models / "versions/1")
    upload(bucket, "ok/half", models / "half")
    server = start_server("--multi-model", "--allow-url", f"s3://{bucket.name}/ok", "--store-poll", 0.2)

    def folder(name, **fields):
        return project(tmp_path / name, TENSORFLOW, type="tensorflow", models=fields)

    assert "models.dir" in error_of(server.try_load("no", folder("no", dir=f"s3://{bucket.name}/no")), 403)
    assert "no files" in error_of(server.try_load("no", folder("no", path=f"s3://{bucket.name}/ok/no")), 404)
    server.load("m", folder("m", dir=f"s3://{bucket.name}/ok", cache_size=1, disk_cache_size=1))
    assert [server.invoke("m", json=[name]).json() for name in ("half", "add")] == [[2.5], [2]]

    bucket.put({"ok/add/2/saved_model.pb": b"broken"})
    wait_for(lambda: "Version 2 of model add cannot be loaded" in server.log, "the failure")
    assert server.invoke("m", json=["add"]).json() == [2]
    upload(bucket, "ok/add/2", models / "versions/2")
    wait_for(lambda: server.invoke("m", json=["add"]).json() == [3], "version 2")
    assert server.invoke("m", json=["add", "1"]).json() == [2]

    (link := tmp_path / "add/1").parent.mkdir()
    link.symlink_to(models / "versions/1")
    server.load("local", folder("local", path=str(link.parent)))
    assert server.invoke("local", json=[]).json() == [2]
    link.unlink()
    link.symlink_to(models / "versions/2")
    wait_for(lambda: server.invoke("local", json=[]).json() == [3], "the changed version")
