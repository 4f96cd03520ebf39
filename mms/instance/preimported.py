"""What a template has imported for its models. Each fork inherits this record."""

import collections
import contextlib
import itertools
import os
import sys

from mms.ipc.templates import Preimports, TemplateSpec
from mms.system import packages

# A package that brings this many modules is worth a template of its own.
_HEAVY_MODULES = 50

spec: TemplateSpec | None = None  # This is None in a new interpreter.
roots: set[str] = set()  # These are the packages that models asked for.
sought: set[str] = set()  # These top-level names were looked for meanwhile, whether or not they were found.
search_path: list[str] = []  # They were looked for here.


class _Recorder:
    """A finder that finds nothing."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        sought.add(name.partition(".")[0])


def begin(template: TemplateSpec) -> None:
    global spec
    spec = template
    if template.libraries:  # The libraries may use any package that the server has imported.
        sought.update(name.partition(".")[0] for name in sys.modules)
        sought.difference_update(sys.stdlib_module_names)


def add(entry: str) -> str | None:
    """Import `MODULE` or `MODULE:NAME`. The result says why this process must not be forked any more."""
    module, _, name = entry.partition(":")
    files = _open_files()
    sys.meta_path.insert(0, _Recorder)
    try:
        imported = __import__(module, fromlist=[name or "__name__"])
        getattr(imported, name, None)  # Some packages import a name when it is first used.
    except BaseException as error:
        # Code may try a submodule that only some versions have.
        if not isinstance(error, ModuleNotFoundError) or not f"{module}.".startswith(f"{error.name}."):
            return f"importing {module} in a template raised {type(error).__name__}: {error}"[:500]
    finally:
        sys.meta_path.remove(_Recorder)
    roots.add(packages.package_of(module))
    search_path[:] = sys.path
    if len(os.listdir("/proc/self/task")) > 1:
        return f"importing {module} starts a thread, which a fork would lose"
    if opened := _open_files() - files:
        return f"importing {module} opens {min(opened)}, which forks would share"
    return None


def imported_since(count: int, wanted_by: Preimports) -> list[str]:
    """The libraries' modules, beyond the first `count` in `sys.modules`, that a template can hold."""
    if spec is None:
        return []
    folders = [*wanted_by.template.import_path, *packages.site_folders()]
    # A module takes its place when its import ends, so the outermost come first here.
    newest = list(itertools.islice(reversed(sys.modules.items()), max(len(sys.modules) - count, 0)))
    names = [name for name, module in newest if _is_library(name, module, folders)]
    sizes = collections.Counter(map(packages.package_of, names))
    wanted = {name for name, size in sizes.items() if name in roots or size >= _HEAVY_MODULES}
    # A small package is not worth a second template beside one that is large already.
    worthwhile = wanted if spec.libraries or spec.runtime else sizes.keys()
    return [name for name in names if packages.package_of(name) in worthwhile]


def _is_library(name: str, module: object, folders: list[str]) -> bool:
    try:  # The usual lookup would make a lazy module load.
        found = object.__getattribute__(module, "__spec__")
        return (
            found.name == name and not name.startswith("mms.") and packages.is_inside(found.origin, folders)
        )
    except AttributeError:
        return False


def _open_files() -> set[str]:
    links = set()
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
            links.add(os.readlink(f"/proc/self/fd/{number}"))
    return links - {"/dev/null", "/dev/urandom"}
