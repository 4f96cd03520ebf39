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
from tests.support.packing import with_script, write_files
from tests.support.server import error_of
from tests.support.system import wait_for

GREEDY = "kept = [bytearray(b'x') * 2**22 for _ in range(512)]"  # 2 GiB


def test_weights_that_cannot_fit_get_507_unread(server, models, tmp_path):
    folder = shutil.copytree(models / "f3", tmp_path / "m")
    with (folder / "1" / "variables" / "variables.data-00001-of-00002").open("wb") as sparse:
        sparse.truncate(2 * psutil.virtual_memory().total)
    assert error_of(server.try_load("m", folder), 507).startswith(
        "Memory exhausted: the model needs at least"
    )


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


def test_a_load_that_outgrows_the_container_gets_507_and_spares_its_neighbour(
    small_cgroup, start_server, models, tmp_path
):
    server = start_server(
        "--multi-model", prefix=["sh", "-c", f'echo $$ > {small_cgroup}/cgroup.procs; exec "$@"', "-"]
    )
    server.load("neighbour", models / "half")
    pid = server.workers("neighbour")[0]["pid"]
    assert error_of(server.try_load("m", with_script(models / "half", tmp_path / "m", GREEDY)), 507)
    assert server.workers("neighbour")[0]["pid"] == pid
    assert error_of(server.try_load("b", with_script(models / "half", tmp_path / "b", "1 / 0")), 500)


def test_a_leaking_instance_is_recycled_without_loss(server, obedient):
    assert "memory_limit_mb" in error_of(server.try_load("m", obedient, memory_limit_mb=1), 500)
    server.load("m", obedient, memory_limit_mb=300)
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


def test_limits_and_a_full_disk_fail_one_call_each(small_disk, start_server, models, tmp_path):
    flags = ["--max-body-mb", 1, "--max-archive-entries", 20, "--max-models", 3]
    server = start_server("--multi-model", "--state-dir", small_disk, *flags)
    server.load("a", models / "half")
    server.load("b", models / "half")

    big = b" " * (2**20 + 1)
    for options in (
        {"data": big},
        {"data": iter([big])},
        {"data": gzip.compress(big), "headers": {"Content-Encoding": "gzip"}},
    ):
        assert "--max-body-mb" in error_of(server.invoke("a", **options), 413)
    assert error_of(server.invoke("a", data='{"instances":' + "[" * 100_000), 400)

    folder = shutil.copytree(models / "half", tmp_path / "m")
    (folder / "padding").write_bytes(bytes(20 * 2**20))
    assert "No space left" in error_of(server.try_load("c", pack(folder, tmp_path / "big.tar.gz")), 507)
    (folder / "padding").unlink()
    write_files(folder, {f"extra/{number}": "" for number in range(20)})
    assert "--max-archive-entries" in error_of(server.try_load("c", pack(folder, tmp_path / "m.tar.gz")), 413)
    assert list((small_disk / "mms-work").iterdir()) == []

    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(20 * 2**20))
    assert server.unload("b").status_code == 200
    assert error_of(server.invoke("b"), 404)
    assert error_of(server.try_load("b", tmp_path / "big.tar.gz"), 507)
    assert server.predict("a", [2]) == [3]
    (small_disk / "filler").unlink()
    server.load("b", models / "half")
    server.load("c", models / "half")
    assert "--max-models" in error_of(server.try_load("d", models / "half"), 507)
