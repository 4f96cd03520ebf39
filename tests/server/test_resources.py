import gzip
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import psutil
import pytest

from mms.system.cgroups import _folders
from tests.support.faults import traffic, wait_for_more
from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import wait_for

GREEDY = """
    kept = [bytearray(b"x") * 4 * 2**20 for _ in range({blocks})]
    def handle(data, context):
        return data and ["ok"]
"""


def test_weights_that_cannot_fit_get_507_unread(server, models, tmp_path):
    folder = shutil.copytree(models / "f3", tmp_path / "m")
    with (folder / "1" / "variables" / "variables.data-00001-of-00002").open("wb") as sparse:
        sparse.truncate(2 * psutil.virtual_memory().total)
    assert error_of(server.try_load("m", folder), 507).startswith(
        "Memory exhausted: the model needs at least"
    )


def test_a_handler_beside_weights_that_cannot_fit_gets_507(server, evaluating):
    with (evaluating / "model.pt").open("wb") as sparse:
        sparse.truncate(2**40)
    assert "the model needs at least 1048592 MiB" in error_of(server.try_load("m", evaluating), 507)


@pytest.fixture
def small_cgroup():
    """A memory cgroup of 900 MiB inside this process's own, where the host allows one."""
    try:
        group = _folders(Path("/"), "memory")[0] / f"mms-test-{os.getpid()}"
        group.mkdir()
    except (OSError, IndexError) as error:
        pytest.skip(f"cannot create a memory cgroup: {error}")
    try:
        limits = [group / name for name in ("memory.max", "memory.limit_in_bytes") if (group / name).exists()]
        if not limits:
            pytest.skip("the memory controller is not delegated")
        limits[0].write_text(str(900 * 2**20))
        yield group
    finally:
        wait_for(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


def test_a_load_that_outgrows_the_container_evicts_only_from_the_store(
    small_cgroup, start_server, evaluating, tmp_path
):
    for name, blocks in (("a", 110), ("b", 110), ("huge", 512)):
        write_files(tmp_path / "store" / name, {"handler.py": GREEDY.format(blocks=blocks)})
    prefix = ["sh", "-c", f'echo $$ > {small_cgroup}/cgroup.procs; exec "$@"', "-"]
    server = start_server("--store", tmp_path / "store", "--http-workers", 1, prefix=prefix)
    server.load("neighbour", evaluating)
    pid = server.workers("neighbour")[0]["pid"]
    assert [server.invoke(name).text for name in "ab"] == ["ok", "ok"]
    assert set(server.get("/models").json()) == {"neighbour", "b"}
    assert error_of(server.invoke("huge"), 507)
    assert server.workers("neighbour")[0]["pid"] == pid
    assert error_of(server.try_load("broken", write_files(tmp_path / "broken", {"handler.py": "1 / 0"})), 500)


def test_a_leaking_instance_is_recycled_without_loss(server, evaluating):
    assert "memory_limit_mb" in error_of(server.try_load("m", evaluating, memory_limit_mb=1), 500)
    server.load("m", evaluating, memory_limit_mb=300)
    with traffic(lambda: int(server.invoke("m", data="os.getpid()").text)) as pids:
        server.invoke("m", data="kept.append(bytearray(b'x') * 300 * 2**20)")
        wait_for(lambda: not psutil.pid_exists(pids[0]))
        wait_for_more(pids)
    assert len(set(pids)) == 2


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("cannot mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def pack(folder, archive):
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(folder, ".")
    return archive


def test_an_archive_that_fills_the_disk_gets_507_and_leaves_nothing(
    small_disk, start_server, evaluating, tmp_path
):
    server = start_server("--multi-model", "--state-dir", small_disk, "--http-workers", 1)
    (evaluating / "padding").write_bytes(bytes(20 * 2**20))
    assert "No space left" in error_of(server.try_load("m", pack(evaluating, tmp_path / "m.tar.gz")), 507)
    assert list((small_disk / "mms-work").iterdir()) == []


def fill(disk):
    with pytest.raises(OSError, match="No space"), (disk / "filler").open("ab") as filler:
        filler.write(bytes(20 * 2**20))


def test_a_full_disk_is_survived_each_time(small_disk, start_server, evaluating):
    env = {"TMPDIR": str(small_disk)}
    server = start_server("--multi-model", "--state-dir", small_disk / "state", "--http-workers", 1, env=env)
    for name in "abcd":
        server.load(name, evaluating)
    for name in "bcd":
        fill(small_disk)
        assert "is full" in error_of(server.try_load("more", evaluating), 507)
        fill(small_disk)
        assert error_of(server.invoke("a", data="os._exit(1)"), 502)
        assert server.invoke("a", data="1 + 2").text == "3"
        fill(small_disk)
        assert server.unload(name).status_code == 200
        assert error_of(server.invoke(name), 404)
    (small_disk / "filler").unlink()
    server.load("b", evaluating)


def test_a_server_that_cannot_write_its_state_says_so_and_stops(small_disk, start_server):
    fill(small_disk)
    server = start_server("--multi-model", "--state-dir", small_disk, "--http-workers", 1, wait=False)
    assert server.process.wait(60) != 0
    assert "No space left" in server.log
    assert "serving on" not in server.log


def test_sagemaker_is_not_asked_to_evict_for_a_model_that_never_fits(start_server, evaluating):
    env = {"SAGEMAKER_MULTI_MODEL": "true", "MMS_TOKEN": "secret"}
    server = start_server("--http-workers", 1, env=env)
    body = {"model_name": "m", "url": str(evaluating), "weights_mb": 2**29}
    reply = server.post("/models", json=body, headers={"Authorization": "Bearer secret"})
    assert "would not fit even with no other model" in error_of(reply, 500)
    assert "SageMaker sends no token" in server.log


@pytest.fixture(scope="module")
def _limited(start_lasting_server):
    limits = ("--max-body-mb", 1, "--max-archive-entries", 20, "--max-models", 1)
    server = start_lasting_server("--multi-model", *limits, "--http-workers", 1)
    yield server
    server.stop()


@pytest.fixture
def limited(_limited):
    yield _limited
    _limited.unload_all()


@pytest.mark.parametrize("how", ["whole", "chunked", "gzip"])
def test_a_body_over_the_limit_gets_413(limited, evaluating, how):
    limited.load("m", evaluating)
    big = b" " * (2**20 + 1)
    data = {"whole": big, "chunked": iter([big]), "gzip": gzip.compress(big)}[how]
    headers = {"Content-Encoding": "gzip"} if how == "gzip" else {}
    assert "--max-body-mb" in error_of(limited.invoke("m", data=data, headers=headers), 413)
    assert limited.invoke("m", data="1").text == "1"


def test_json_that_nests_too_deeply_gets_400(server, models):
    server.load("m", models / "half")
    assert error_of(server.invoke("m", data='{"instances":' + "[" * 100_000), 400)
    assert server.predict("m", [2]) == [3]


def test_an_archive_with_too_many_entries_gets_413(limited, evaluating, tmp_path):
    write_files(evaluating, {f"extra/{number}": "" for number in range(20)})
    archive = pack(evaluating, tmp_path / "m.tar.gz")
    assert "--max-archive-entries" in error_of(limited.try_load("m", archive), 413)


@pytest.mark.parametrize("synchronous", [True, False])
def test_a_model_over_the_limit_gets_507(limited, evaluating, synchronous):
    limited.load("a", evaluating)
    assert "--max-models" in error_of(limited.try_load("b", evaluating, synchronous=synchronous), 507)
    limited.unload("a")
    limited.load("b", evaluating)


def test_an_idle_front_end_closes_its_connections_to_an_instance_that_has_ended(start_server, evaluating):
    server = start_server("--multi-model", "--http-workers", 1)
    server.load("m", evaluating)
    (front_end,) = server.descendants("mms-http")
    assert server.invoke("m", data="1").ok
    assert front_end.net_connections("unix")
    psutil.Process(server.workers("m")[0]["pid"]).kill()
    wait_for(lambda: not front_end.net_connections("unix"), "the connection to be closed")
