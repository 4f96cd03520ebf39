"""The limits of the container that this process runs in, under cgroup v1 or v2."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

_UNLIMITED = 2**60


@dataclass(frozen=True)
class Memory:
    limit: int
    available: int


class Cgroups:
    def __init__(self, root: Path = Path("/")) -> None:
        self._memory = _folders(root, "memory")
        self._cpu = _folders(root, "cpu")

    def memory(self) -> list[Memory]:
        """One entry for each enclosing group that has a limit."""
        found = []
        for folder in self._memory:
            limit = _number(folder, "memory.max", "memory.limit_in_bytes")
            stat = _table(folder, "memory.stat") if limit else {}
            # Under v1 a container sees only its own group, and a limit further up shows only here.
            if limit and (limit := min(limit, stat.get("hierarchical_memory_limit", limit))) < _UNLIMITED:
                used = _number(folder, "memory.current", "memory.usage_in_bytes") or 0
                found.append(Memory(limit, limit - used + _reclaimable(stat)))
        return found

    def is_killed_whole(self) -> bool:
        """Whether the kernel kills every process when it must kill one, as Kubernetes asks of it."""
        return any(_number(folder, "memory.oom.group") for folder in self._memory)

    def oom_kills(self) -> int:
        tables = (_table(folder, "memory.events", "memory.oom_control") for folder in self._memory[:1])
        return sum(table.get("oom_kill", 0) for table in tables)

    def cpu_quota(self) -> float | None:
        """How many CPUs' worth of time the group may use."""
        quotas = []
        for folder in self._cpu:
            words = _words(folder, "cpu.max", "cpu.cfs_quota_us") + _words(folder, "cpu.cfs_period_us")
            if len(words) == 2 and words[0].isdigit():
                quotas.append(int(words[0]) / int(words[1]))
        return min(quotas, default=None)


def _reclaimable(stat: dict[str, int]) -> int:
    """File cache counts as used, but the kernel drops it before it kills. Mapped files are running code."""
    cached = sum(stat.get(f"total_{name}", stat.get(name, 0)) for name in ("active_file", "inactive_file"))
    return max(0, cached - stat.get("total_mapped_file", stat.get("file_mapped", 0)))


def _folders(root: Path, controller: str) -> list[Path]:
    """This process's group and its visible ancestors, innermost first."""
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (root / "proc/self/mountinfo").read_text().splitlines()]
    except OSError:
        return []
    groups = {name: path for _, names, path in memberships for name in names.split(",")}
    version_1 = controller in groups
    group = Path(groups.get(controller if version_1 else "", "/"))
    for fields in mounts:
        kind, options = fields[fields.index("-") + 1], fields[-1].split(",")
        if (kind == "cgroup" and controller in options) if version_1 else kind == "cgroup2":
            # Without a cgroup namespace, a container has its own group mounted as the top.
            inside = group.relative_to(fields[3]) if group.is_relative_to(fields[3]) else Path()
            return [root / fields[4].lstrip("/") / each for each in (inside, *inside.parents)]
    return []


def _words(folder: Path, *names: str) -> list[str]:
    for name in names:
        with contextlib.suppress(OSError):
            return (folder / name).read_text().split()
    return []


def _number(folder: Path, *names: str) -> int | None:
    return next((int(word) for word in _words(folder, *names) if word.isdigit()), None)


def _table(folder: Path, *names: str) -> dict[str, int]:
    words = _words(folder, *names)
    return dict(zip(words[::2], map(int, words[1::2]), strict=False))
