import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mms.core.errors import Error, Exhausted
from mms.loading.cache import RequirementsCache
from mms.loading.dependencies import clashes, resolve
from mms.loading.requirements import find_requirements
from tests.support.wheels import OFFLINE_PIP, build_wheel, package_files, write_files


class Runner:
    """Behaves as `Children.run`, which cannot be used here because it reaps every child of its process."""

    def __init__(self):
        self.calls = 0
        self.started = asyncio.Event()

    async def __call__(self, command, **options):
        self.calls += 1
        child = await asyncio.create_subprocess_exec(
            *command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
        )
        self.started.set()
        try:
            output, _ = await child.communicate()
        except asyncio.CancelledError:
            child.kill()
            await child.wait()
            raise
        return child.returncode, output.decode()


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    for name, value in OFFLINE_PIP.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def code(tmp_path):
    return tmp_path / "my model" / "code"


@pytest.fixture
def cache(tmp_path):
    cache = RequirementsCache(tmp_path / "cache", 2**30)
    yield cache
    cache.release()


def resolved(code, cache, run=None):
    return asyncio.run(resolve(code, cache, run or Runner()))


def python(source):
    done = subprocess.run([sys.executable, "-P", "-c", source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def failing_with(output):
    async def run(command, **options):
        return 1, output

    return run


def test_a_folder_without_requirements_starts_no_pip(code, cache):
    files = {"inference.py": "", "lib/helper/a.py": "", "numpy/data.csv": "", "w.pth": b"PK\0\xff"}
    write_files(code, {**files, "requirements.txt": "# none yet\n"})
    found = resolved(code, cache, run := Runner())
    assert found.import_path == (str(code), str(code / "lib"))
    assert found.modules == {"inference", "helper"}
    assert run.calls == 0


def test_an_install_is_private_shared_and_usable(code, cache, tmp_path):
    build_wheel(code / "wheels", "left", "1.0", requires=["numpy", "tensorflow"])
    files = {"google/extra/__init__.py": "", "more.pth": "more\n", "more/hidden.py": ""}
    wheel = build_wheel(code, "parts", "1.0", files)
    write_files(
        code,
        {
            "requirements.txt": f"--no-index\r\n-r sub/base.txt\r\n./{wheel.name}\r\n".encode("utf-16"),
            "sub/base.txt": "--find-links ../wheels\nleft\n".encode("utf-8-sig"),
            "orjson.py": "MINE = True",
        },
    )
    elsewhere = shutil.copytree(code, tmp_path / "elsewhere")
    run = Runner()

    async def three_loads():
        cancelled = asyncio.create_task(resolve(code, cache, run))
        await run.started.wait()
        others = asyncio.gather(resolve(code, cache, run), resolve(elsewhere, cache, run))
        await asyncio.sleep(0)
        cancelled.cancel()
        return await others

    first, second = asyncio.run(three_loads())
    assert run.calls == 2  # One was cancelled, and one served both others.
    assert (
        [str(each) for each in cache.folder.iterdir()] == [first.import_path[-1]] == [second.import_path[-1]]
    )
    assert first.modules == {"left", "google", "hidden", "orjson"}
    assert "reused left-1.0, parts-1.0" in resolved(code, cache, run).notes[0]
    assert run.calls == 2
    assert python(
        "import orjson, google.protobuf as before\n"
        f"from mms.instance.imports import activate; activate({first.import_path})\n"
        "import left, hidden, orjson, google.extra, google.protobuf\n"
        "print(left.__version__, orjson.MINE, google.protobuf is before)"
    ) == ["1.0", "True", "True"]


def test_one_part_of_a_namespace_package_is_replaced(code):
    write_files(code, {"google/protobuf/__init__.py": "__version__ = 'mine'", "w.pth": b"PK\0\xff"})
    assert python(
        "import google.protobuf.message\n"
        f"from mms.instance.imports import activate; activate([{str(code)!r}])\n"
        "from google import protobuf; print(protobuf.__version__)"
    ) == ["mine"]


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("-r other.txt", "other.txt"),
        ("--constraint=other.txt", "other.txt"),
        ("--no-index -f 'my wheels'\na", "my wheels/a-1-py3-none-any.whl"),
        ("a-1-py3-none-any.whl[extra] ; python_version > '3'  # why", "a-1-py3-none-any.whl"),
        ("a @ file:a-1.tar.gz \\\n  --hash=sha256:00", "a-1.tar.gz"),
        ("-e ./project", "project/src/a.py"),
    ],
)
def test_the_cache_key_follows_the_local_files(code, line, file):
    def digest(files):
        return find_requirements(write_files(code, files)).digest()

    before = digest({"requirements.txt": line, file: "one"})
    assert digest({"inference.py": "pass"}) == before
    assert digest({file: "two"}) != before


def test_a_local_project_is_built_outside_the_code_folder(code, cache):
    wheel = build_wheel(code / "project", "built", "1.0")
    backend = (
        "import shutil\n"
        "def build_wheel(folder, *_, **__):\n"
        "    open('litter', 'w').close()\n"
        f"    shutil.copy({wheel.name!r}, folder)\n"
        f"    return {wheel.name!r}\n"
    )
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    write_files(code / "project", {"backend.py": backend, "pyproject.toml": project})
    write_files(code, {"requirements.txt": "--no-index\n-e ./project\n"})
    before = set(code.rglob("*"))
    assert (Path(resolved(code, cache).import_path[-1]) / "built/__init__.py").is_file()
    assert set(code.rglob("*")) == before


def test_requirements_that_lib_satisfies_install_nothing(code, cache):
    write_files(code / "lib", package_files("left", "1.0"))
    write_files(code, {"requirements.txt": "--no-index\nleft==1.0\nnumpy\n"})
    found = resolved(code, cache)
    assert found.import_path == (str(code), str(code / "lib"))
    assert "nothing to install" in found.notes[0]


def test_other_versions_are_never_uninstalled(code, cache, tmp_path, monkeypatch):
    servers = write_files(tmp_path / "server", package_files("right", "1.0"))
    monkeypatch.setenv("PYTHONPATH", str(servers))
    write_files(code / "lib", package_files("left", "1.0"))
    wheels = [build_wheel(code, name, "2.0").name for name in ("left", "right")]
    write_files(code, {"requirements.txt": "\n".join(["--no-index", *wheels])})
    before = set(tmp_path.rglob("*"))
    installed, hidden = resolved(code, cache).notes
    assert "installed left-2.0, right-2.0" in installed
    assert "lib/ also has left," in hidden
    assert before <= set(tmp_path.rglob("*"))


def test_a_failed_install_beside_lib_is_a_note(code, cache):
    write_files(code, {"lib/left.py": "", "requirements.txt": "--no-index\nleft\n"})
    found = resolved(code, cache)
    assert found.modules == {"left"}
    assert "No matching distribution found for left" in found.notes[0]
    assert not list(cache.folder.iterdir())


def test_credentials_are_masked(code, cache):
    write_files(code, {"requirements.txt": "--no-index\nleft\n"})
    output = "no https://me:se@cret@index.invalid/simple or https://index.invalid/a.whl?token=secret"
    with pytest.raises(Error) as raised:
        resolved(code, cache, failing_with(output))
    assert raised.value.status == 500
    assert "no https://****@index.invalid/simple or https://index.invalid/a.whl?****" in raised.value.message
    assert "cret" not in raised.value.message


def test_a_full_disk_is_a_shortage_even_beside_lib(code, cache):
    write_files(code, {"lib/left.py": "", "requirements.txt": "--no-index\nleft\n"})
    with pytest.raises(Exhausted, match="No space left"):
        resolved(code, cache, failing_with("OSError: [Errno 28] No space left on device"))


def test_every_library_in_the_template_is_a_clash():
    loaded = python(
        "import sys\n"
        "before = set(sys.modules)\n"
        "from mms.instance import template\n"
        "template._prepare(template.TemplateSpec('tensorflow'))\n"
        "new = [name for name in set(sys.modules) - before if getattr(sys.modules[name], '__file__', None)]\n"
        "print(*{name.partition('.')[0] for name in new} - sys.stdlib_module_names - {'mms'})"
    )
    # webencodings is plain Python, so a model's own copy can stand beside the server's.
    third_party = {name for name in loaded if not name.startswith(("_sysconfigdata", "webencodings"))}
    assert "numpy" in third_party
    assert "prometheus_client" not in third_party
    assert clashes({*third_party, "inference"}) == third_party
