"""`make bench`: runs each server in turn through its scenarios. Exits with 1 if any of them failed."""

import argparse
import platform
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import psutil

from benchmarks import tables
from benchmarks.results import Result, Results, merge
from benchmarks.scenario import Effort, Scenario, collect
from benchmarks.scenarios import SCENARIOS
from benchmarks.servers import SERVERS
from benchmarks.servers.base import Server
from benchmarks.servers.mms import Mms
from benchmarks.workspace import WORKSPACE
from mms.system.processes import available_cpus


def run(kind: type[Server], scenarios: Sequence[Scenario], effort: Effort, results: Results) -> None:
    """One server runs them all, except that a failure leaves the rest to a new one."""
    pending = list(scenarios)
    while pending:
        try:
            with kind() as server:
                while pending:
                    start, result = time.monotonic(), results[pending[0].name]
                    server.unload_all()
                    result.samples[kind.name] = collect(pending[0].measure(server, effort))
                    result.versions[kind.name] = server.versions()
                    print(
                        f"{kind.name}: {pending.pop(0).name} took {time.monotonic() - start:.0f} s",
                        flush=True,
                    )
        except Exception as error:
            name = (pending.pop(0) if pending else scenarios[-1]).name
            results[name].failures[kind.name] = reason = f"{type(error).__name__}: {error}"
            print(f"{kind.name}: {name} failed: {reason}", flush=True)


def _hardware() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return (
        f"{available_cpus()} CPUs ({model[1] if model else platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}"
    )


def _some_of(names: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = [] if text == "none" else text.split(",")
        if unknown := set(chosen).difference(names):
            raise argparse.ArgumentTypeError(f"{min(unknown)} is not one of {', '.join(names)}")
        return chosen

    return parse


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def main() -> int:
    peers = [name for name in SERVERS if name != Mms.name]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", type=_some_of(SCENARIOS), default=list(SCENARIOS), help=",".join(SCENARIOS))
    parser.add_argument("--peers", type=_some_of(peers), default=peers, help=f"{','.join(peers)}, or none")
    parser.add_argument("--rounds", type=_count, default=3)
    parser.add_argument("--duration", type=_count, default=3, help="of a round, in seconds")
    options = parser.parse_args()
    if sys.platform != "linux" or not shutil.which("wrk"):
        parser.error("the benchmarks need Linux and wrk: apt-get install wrk")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    shutil.rmtree(WORKSPACE / "logs", ignore_errors=True)
    changed = {name: value for name, value in vars(options).items() if value != parser.get_default(name)}
    command = "make bench" + "".join(
        f" {name.upper()}={(','.join(value) or 'none') if isinstance(value, list) else value}"
        for name, value in changed.items()
    )
    now = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
    results = {name: Result(now, command, _hardware()) for name in SCENARIOS if name in options.only}
    for name, kind in SERVERS.items():
        if name in (Mms.name, *options.peers):
            scenarios = [SCENARIOS[each] for each in results if name in (Mms.name, *SCENARIOS[each].others)]
            run(kind, scenarios, Effort(options.rounds, options.duration), results)
    merge(results)
    print(f"\n{tables.markdown(results)}")
    return any(result.failures for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
