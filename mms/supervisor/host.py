"""The resources that all instances draw on."""

import itertools
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

from mms.ipc.counters import InFlightCounters
from mms.ipc.frames import Header
from mms.ipc.paths import Paths
from mms.loading.prepare import Loader
from mms.settings.server import Settings
from mms.supervisor.processes.children import Children
from mms.supervisor.processes.launcher import Launcher
from mms.supervisor.resources.disk_reserve import Ballast
from mms.supervisor.resources.gpus import Gpus
from mms.supervisor.resources.memory import MemoryGuard
from mms.supervisor.resources.ports import Ports
from mms.supervisor.telemetry.totals import Totals


@dataclass
class Host:
    settings: Settings
    paths: Paths
    children: Children
    launcher: Launcher
    loader: Loader
    ports: Ports
    traffic: InFlightCounters
    memory: MemoryGuard
    ballast: Ballast
    gpus: Gpus = field(default_factory=Gpus)
    stop_by: float | None = None  # set when the server begins to stop; one deadline for all its services
    totals: Totals = field(default_factory=Totals)
    free_rows: list[int] = field(default_factory=lambda: list(reversed(range(InFlightCounters.ROWS))))
    ids: Iterator[int] = field(default_factory=lambda: itertools.count(1))  # never reused
    # How recent instances ended, by id, for the senders of their unanswered requests.
    obituaries: OrderedDict[int, Header] = field(default_factory=OrderedDict)

    @classmethod
    def open(cls, settings: Settings, paths: Paths) -> "Host":
        children = Children(paths.run)
        ports = Ports(settings.port_range, single_model=not settings.multi_model)
        loader = Loader(settings, paths, children.run)
        return cls(
            settings,
            paths,
            children,
            Launcher(children),
            loader,
            ports,
            InFlightCounters(paths.traffic),
            MemoryGuard(settings.memory_reserve_mb),
            Ballast(paths.run, paths.state),
        )
