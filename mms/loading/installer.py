"""Installs requirements into a cache folder of their own, leaving out what is already importable.

pip runs in a throwaway virtual environment that sees the server's packages through a .pth file. So it
counts them as installed, and it never removes one, because they lie outside that environment.
"""

import asyncio
import errno
import hashlib
import os
import re
import shutil
import site
import sys
import sysconfig
import venv
import weakref
from collections.abc import Awaitable, Callable
from pathlib import Path

from mms.core.errors import Error, Exhausted, Resource
from mms.loading.cache import RequirementsCache
from mms.loading.requirements import Requirements, without_editables
from mms.loading.threads import in_thread

Run = Callable[..., Awaitable[tuple[int, str]]]

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_SERVER_PATHS = "mms-server.pth"
# Each would send the packages somewhere else.
_REDIRECTIONS = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_USER", "PIP_PYTHON")

_locks: "weakref.WeakValueDictionary[Path, asyncio.Lock]" = weakref.WeakValueDictionary()


async def install(
    requirements: Requirements, lib: Path | None, cache: RequirementsCache, run: Run
) -> tuple[Path, bool]:
    """Return the folder with the packages, and whether it was there already."""
    visible = [*([lib] if lib else []), *_server_folders()]
    target = cache.folder / await asyncio.to_thread(_key, requirements, visible)
    # If the holder is cancelled, the next in line installs from its own code folder, which still exists.
    async with _locks.setdefault(target, asyncio.Lock()):
        if await in_thread(lambda _: cache.hold(target)):
            return target, True
        stage = await in_thread(lambda _: cache.new_stage())
        try:
            code = await in_thread(lambda _: _prepare_stage(stage, requirements, visible))
            files = [path.relative_to(requirements.code) for path in requirements.given]
            # lib/ is often there because no index can be reached, and the load goes on without one.
            await _pip(stage, code, files, run, should_retry=not lib)
            await in_thread(lambda _: _publish(stage, cache, target))
        finally:
            await in_thread(lambda _: cache.discard(stage))
    return target, False


def distributions(folder: Path) -> list[str]:
    """What is installed in a folder, each as NAME-VERSION."""
    return sorted(path.stem for kind in ("*.dist-info", "*.egg-info") for path in folder.glob(kind))


def _server_folders() -> list[Path]:
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    folders += [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [Path(each).absolute() for each in (*folders, *site.getsitepackages()) if each]


def _key(requirements: Requirements, visible: list[Path]) -> str:
    facts = requirements.digest(), sys.version, sysconfig.get_platform(), [*map(distributions, visible)]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def _site_folder(stage: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(stage / "env")}))


def _prepare_stage(stage: Path, requirements: Requirements, visible: list[Path]) -> Path:
    """Return the folder to run pip in."""
    (stage / "tmp").mkdir(parents=True)
    venv.create(stage / "env", symlinks=True)
    (_site_folder(stage) / _SERVER_PATHS).write_bytes(b"\n".join(map(os.fsencode, visible)))
    needs_copy = requirements.builds_in_place or requirements.has_undecoded_comments
    return _writable_copy(requirements, stage / "source") if needs_copy else requirements.code


def _writable_copy(requirements: Requirements, parent: Path) -> Path:
    code = requirements.code
    copy = parent / code.name
    for folder, inner, names in os.walk(code):  # copytree would copy the read-only modes too.
        (there := copy / os.path.relpath(folder, code)).mkdir(parents=True)
        for link in filter(Path.is_symlink, (Path(folder, name) for name in inner)):
            (there / link.name).symlink_to(link)
        for name in names:
            if (source := Path(folder, name)) in requirements.texts:
                # An editable install would point into this copy, which does not last.
                # With a byte order mark, pip reads UTF-8 in any locale.
                text = without_editables(requirements.texts[source])
                (there / name).write_text(text, "utf-8-sig", errors="replace")
            elif not requirements.builds_in_place:
                (there / name).symlink_to(source)
            elif source.is_file():
                shutil.copyfile(source, there / name)
                (there / name).chmod(source.stat().st_mode | 0o600)
    for sibling in code.parent.iterdir():  # A requirement may have a path such as ../wheels.
        if sibling != code:
            (parent / sibling.name).symlink_to(sibling)
    return copy


async def _pip(stage: Path, code: Path, files: list[Path], run: Run, should_retry: bool) -> None:
    # Without -P, a module in the code folder could stand in for one of pip's.
    command = [sys.executable, "-P", "-m", "pip", "--python", str(stage / "env/bin/python"), "install"]
    command += ["--no-input", "--no-user", "--no-cache-dir", "--no-warn-conflicts", "--progress-bar=off"]
    command += ["--no-warn-script-location", "--disable-pip-version-check"]
    command += [] if should_retry else ["--retries=0"]
    command += [f"--requirement={file}" for file in files]
    env = {name: value for name, value in os.environ.items() if name not in _REDIRECTIONS}
    status, output = await run(command, cwd=code, env=env | {"TMPDIR": str(stage / "tmp")})
    if status:
        cause = f"pip could not install {' and '.join(map(str, files))}:\n{_masked(output)}"
        full = any(os.strerror(number) in output for number in DISK_FULL)
        raise Exhausted(cause, Resource.DISK) if full else Error(cause)


def _masked(output: str) -> str:
    output = re.sub(r"://[^/\s]*@", "://****@", output)
    return re.sub(r"(/[^\s?]*\?)[^\s'\"]*=[^\s'\"]*", r"\1****", output)  # A query may hold a signature.


def _publish(stage: Path, cache: RequirementsCache, target: Path) -> None:
    packages = _site_folder(stage)
    (packages / _SERVER_PATHS).unlink()
    cache.add(packages, target)
