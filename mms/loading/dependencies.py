"""What a model's code can import: its own folder, its lib/ and its requirements.txt."""

import asyncio
import inspect
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mms.core.errors import Error, Exhausted, Resource
from mms.loading.cache import RequirementsCache
from mms.loading.conflicts import find_conflicts
from mms.loading.detected import DetectedModel
from mms.loading.installer import DISK_FULL, Run, distributions, install
from mms.loading.requirements import Requirements, find_requirements

# A template has loaded these, or the embedded engine depends on them.
_ENGINE_MODULES = frozenset(
    {
        "csimdjson",
        "google",
        "google_crc32c",
        "grpc",
        "grpc_health",
        "grpc_reflection",
        "grpc_tools",
        "ml_dtypes",
        "numpy",
        "onnxruntime",
        "orjson",
        "python_multipart",
        "simdjson",
        "tensorflow",
        "tensorflow_serving",
        "typing_extensions",
    }
)


@dataclass(frozen=True)
class Dependencies:
    import_path: tuple[str, ...]  # The folders are in order of precedence.
    modules: frozenset[str]  # The folders provide these top-level names.
    notes: tuple[str, ...]  # These say what was installed or reused, or why something was not.
    conflicts: tuple[str, ...]  # These are among the notes too.


def clashes(modules: Iterable[str]) -> frozenset[str]:
    """The modules that keep a model from sharing a process with a template or the embedded engine."""
    return _ENGINE_MODULES.intersection(modules)


async def resolve_all(detected: DetectedModel, cache: RequirementsCache, run: Run) -> list[Dependencies]:
    return [
        await resolve(code, cache, run, detected.requirements if code == detected.root else None)
        for code in detected.code
    ]


async def resolve(
    code: Path, cache: RequirementsCache, run: Run, instead: Path | None = None
) -> Dependencies:
    """Install what is missing, starting pip through `run`. Raises Error, and leaves nothing if cancelled."""
    code, instead = Path(os.path.abspath(code)), instead and Path(os.path.abspath(instead))
    try:
        lib = code / "lib" if await asyncio.to_thread((code / "lib").is_dir) else None
        installed = None
        notes: list[str] = []
        if requirements := await asyncio.to_thread(find_requirements, code, instead):
            installed, notes = await _satisfy(requirements, lib, cache, run)
        folders = [each for each in (code, lib, installed) if each]
        modules = await asyncio.to_thread(_provided, folders)
        conflicts = await asyncio.to_thread(find_conflicts, folders)
    except OSError as error:
        cause = f"the dependencies in {code} cannot be prepared: {error}"
        raise (Exhausted(cause, Resource.DISK) if error.errno in DISK_FULL else Error(cause)) from error
    return Dependencies(tuple(map(str, folders)), modules, (*notes, *conflicts), conflicts)


async def _satisfy(
    requirements: Requirements, lib: Path | None, cache: RequirementsCache, run: Run
) -> tuple[Path | None, list[str]]:
    try:
        folder, reused = await install(requirements, lib, cache, run)
    except Error as error:
        if not lib or isinstance(error, Exhausted):
            raise
        return None, [f"going on with lib/ alone, because {error.message}"]
    names = ", ".join(await asyncio.to_thread(distributions, folder))
    if not names:
        owners = "lib/ or the server" if lib else "the server"
        return None, [f"requirements.txt: nothing to install, because {owners} has it all"]
    notes = [f"requirements.txt: {'reused' if reused else 'installed'} {names} in {folder}"]
    if lib and (hidden := await asyncio.to_thread(lambda: _provided([lib]) & _provided([folder]))):
        notes.append(f"requirements.txt: lib/ also has {', '.join(sorted(hidden))}, and comes first")
    return folder, notes


def _provided(folders: list[Path]) -> frozenset[str]:
    places = [*folders, *(extra for folder in folders for extra in _named_in_pth_files(folder))]
    names = (_module_name(path) for place in places for path in place.iterdir() if path not in places)
    return frozenset(name for name in names if name and name.isidentifier() and name != "__pycache__")


def _named_in_pth_files(folder: Path) -> Iterator[Path]:
    for file in folder.glob("*.pth"):
        with file.open(errors="replace") as lines:
            # PyTorch's weights have this suffix too, so read no more than a list of folders needs.
            for line in lines.read(65536).splitlines():
                if line.strip() and os.path.isdir(folder / line.rstrip()):
                    yield folder / line.rstrip()


def _module_name(path: Path) -> str | None:
    if not path.is_dir():
        return inspect.getmodulename(path.name)
    has_code = any(inspect.getmodulename(name) for _, _, names in os.walk(path) for name in names)
    return path.name if has_code else None
