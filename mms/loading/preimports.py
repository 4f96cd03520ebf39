"""Works out what a template may import in a model's place."""

import functools
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from mms.catalog import RUNTIMES, TEXT_SUFFIXES, RuntimeSpec, Trait, runtime_of
from mms.core.errors import Error
from mms.ipc.plan import Plan
from mms.ipc.templates import REQUEST_PATH, Preimports, TemplateSpec
from mms.loading import import_scan, pickle_scan
from mms.loading.detected import DetectedModel
from mms.loading.tree import walk
from mms.system import packages

_MAX_PICKLES = 4


def find(plan: Plan, detected: DetectedModel, cache: Path) -> Preimports:
    """`cache` holds installed requirements. This blocks on the disk."""
    installed = [each for each in plan.import_path if _is_shareable(Path(each), cache)]
    library_folders = [*installed, *packages.site_folders()]
    installed_at, libraries = _survey(packages.site_folders())
    libraries |= frozenset().union(*map(packages.module_names, installed)) - {"mms"}  # These never change.
    # What is on PYTHONPATH may be edited while the server runs, so it counts as the model's own.
    search_path = (*plan.import_path, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    own_folders = [each for each in search_path if each not in library_folders]
    scripts = [detected.entry] if detected.entry and detected.entry.suffix == ".py" else detected.scripts
    code = import_scan.scan(scripts, own_folders, libraries | pickle_scan.LOADERS)

    modules, limit, rows = code.at_import, code.change, {plan.runtime}
    is_unread = Trait.USER_CODE in plan.convention.traits and not (scripts or detected.imports)
    if is_unread and Trait.MEMBERS not in plan.traits:
        limit = "its handler is an installed module"
    if not limit:
        modules = [*plan.runtime.imports, *detected.imports, *modules, *code.in_functions]
        if scripts:  # An import that code may or may not reach is likely if a file beside it needs that.
            rows |= _runtimes_of_files(detected)
            needed = {packages.package_of(module) for row in rows for module in row.imports}
            modules += (each for each in code.perhaps if packages.package_of(each) in needed)
        if scripts and pickle_scan.LOADERS & set(map(packages.package_of, modules)):
            modules += (name for file in _pickles(detected) for name in pickle_scan.modules_in(file))
    template = TemplateSpec(
        environment=tuple(sorted(plan.environment.items())),
        runtime=plan.runtime.name if plan.runtime.has_template else "",
        server_modules=plan.server_modules if installed else (),
        import_path=tuple(installed),
        assignments=tuple(code.assignments.items()),
        installed_at=installed_at,
    )
    calls_library = (plan.runtime.module, REQUEST_PATH) if Trait.LIBRARY in plan.traits else ()
    return Preimports(
        template,
        tuple(each for each in dict.fromkeys(modules) if packages.package_of(each) in libraries),
        (*plan.server_modules, *calls_library, *sorted(row.warm_up for row in rows if row.warm_up)),
        limit,
        code.digest,
    )


def named(name: str) -> Preimports:
    """What models of a runtime, or handlers that import `A+B`, would ask for. Raises Error."""
    installed_at, libraries = _survey(packages.site_folders())
    row = RUNTIMES.get(name)
    if row and row.has_template:
        return Preimports(TemplateSpec(runtime=name))
    modules = row.imports if row and row.imports else tuple(name.split("+"))
    if missing := [each for each in map(packages.package_of, modules) if each not in libraries]:
        raise Error(f"{missing[0]} is not installed")
    return Preimports(TemplateSpec(installed_at=installed_at), modules)


def _survey(folders: list[str]) -> tuple[tuple[int, ...], frozenset[str]]:
    """When each folder last changed, and the packages in them all."""
    times = tuple(os.stat(each).st_mtime_ns for each in folders)
    return times, frozenset().union(*map(_module_names, folders, times)) - {"mms"}


@functools.lru_cache(256)
def _module_names(folder: str, changed_at: int) -> set[str]:
    return packages.module_names(folder)


def _is_shareable(folder: Path, cache: Path) -> bool:
    """A package that pip built from a local folder is the model's own code."""
    origins = folder.glob("*.dist-info/direct_url.json")
    return folder.is_relative_to(cache) and not any(b'"dir_info"' in each.read_bytes() for each in origins)


def _runtimes_of_files(detected: DetectedModel) -> set[RuntimeSpec]:
    rows: set[RuntimeSpec | None] = set()
    for folder, listing in walk(detected.root)[0].items():
        rows |= {row for row in RUNTIMES.values() if row.marker in listing.files}
        rows |= {runtime_of(folder / name) for name in listing.files if not name.endswith(TEXT_SUFFIXES)}
    return set(filter(None, rows))


def _pickles(detected: DetectedModel) -> Iterator[Path]:
    listings = walk(detected.root)[0].items()
    files = (folder / name for folder, listing in listings for name in listing.files)
    pickles = (each for each in files if each.suffix in pickle_scan.SUFFIXES and each.is_file())
    return itertools.islice(pickles, _MAX_PICKLES)
