"""The resources that all instances draw on."""

import itertools

from mms.ipc.counters import InFlightCounters
from mms.ipc.frames import Header
from mms.ipc.paths import Paths
from mms.loading.loader import Loader
from mms.loading.planner import Planner
from mms.settings.server import Settings
from mms.supervisor.processes.children import Children
from mms.supervisor.processes.launcher import Launcher
from mms.supervisor.resources.disk_reserve import DiskReserve
from mms.supervisor.resources.gpus import Gpus
from mms.supervisor.resources.memory import MemoryGuard
from mms.supervisor.resources.ports import Ports
from mms.supervisor.telemetry.totals import Totals
from mms.system.cgroups import Cgroups


class Host:
    def __init__(self, settings: Settings, paths: Paths) -> None:
        self.settings, self.paths = settings, paths
        self.children = Children(paths.run)
        self.launcher = Launcher(self.children)
        self.loader = Loader(settings, paths)
        self.planner = Planner(settings, paths, self.loader, self.children.run)
        self.memory = MemoryGuard(settings.memory_reserve_mb, Cgroups())
        self.gpus = Gpus()
        self.ports = Ports(settings.port_range, single_model=not settings.multi_model)
        self.disk_reserve = DiskReserve(paths.run, paths.state)
        self.in_flight = InFlightCounters(paths.traffic)
        self.free_rows = list(reversed(range(InFlightCounters.ROWS)))
        self.totals = Totals()
        self.ids = itertools.count(1)
        self.exit_reports: dict[int, Header] = {}  # These tell senders how recent instances ended.
        self.stop_by: float | None = None  # Once the server is stopping, all its processes share this.
