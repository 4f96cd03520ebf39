"""Checked traffic over 22 models, with random loads, unloads, changes of version and kills. Linux only.

The seed fixes the choices, but not their timing.
"""

import argparse
import contextlib
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import psutil
import requests

import tests.conftest  # noqa: F401  (its variables keep child processes from calling out)
from tests.soak import levels
from tests.soak.clients import Client
from tests.soak.fleet import MODELS, Fleet, build
from tests.soak.releases import Releases
from tests.soak.report import FAILED_CALL, UNCLEAN, Report
from tests.support.server import Server

CLIENTS = 6
MAX_REQUESTS_PER_CLIENT_SECOND = 1000
FEWEST_LOADED = 14


class Soak:
    def __init__(self, server, fleet, releases, seed):
        self.report = Report()
        self._server, self._fleet, self._seed = server, fleet, seed
        self._releases = releases

    def visit_all(self):
        """Load, check and unload every model, so that both measurements follow the same work."""
        client = Client(self._server.port, self._fleet, self._random("visit"), keep_alive=False)
        for model in MODELS:
            with self._counting_failures():
                if not self._fleet.is_loaded(model):
                    self._fleet.load(model)
                client.ask(model, self.report)
                self._fleet.unload(model)
        self._releases.load()
        self._releases.ask(self._random("visit"), self.report)
        self._releases.unload()

    def run(self, seconds):
        for model in MODELS:
            self._fleet.load(model)
        self._releases.load()
        end = time.monotonic() + seconds
        with ThreadPoolExecutor(CLIENTS + 6) as pool:
            jobs = [
                pool.submit(self._repeat, self._load_or_unload, 0.5, end),
                pool.submit(self._repeat, self._kill_instance, 0.5, end),
                pool.submit(self._repeat, self._change_release, 0.5, end),
                *(pool.submit(self._repeat, self._ask_release, 0.002, end) for _ in range(2)),
                # Only in the first half, because a fresh process would hide what the old one had leaked.
                pool.submit(self._kill_services, seconds / 2),
            ]
            for index in range(CLIENTS):
                client = Client(self._server.port, self._fleet, self._random(index), keep_alive=index % 2)
                most = seconds * MAX_REQUESTS_PER_CLIENT_SECOND
                jobs.append(pool.submit(client.run, self.report, lambda: time.monotonic() > end, most))
            for job in jobs:
                job.result()
        self._releases.unload()

    def _change_release(self, random):
        self.report.count(self._releases.change(random))

    def _ask_release(self, random):
        self._releases.ask(random, self.report)

    def _random(self, purpose):
        return Random(f"{self._seed} {purpose}")

    @contextlib.contextmanager
    def _counting_failures(self):
        try:
            yield
        except (AssertionError, requests.RequestException) as error:
            self.report.count(FAILED_CALL, repr(error))

    def _repeat(self, action, mean_pause_s, end):
        random = self._random(action.__name__)
        while time.monotonic() < end:
            with self._counting_failures():
                action(random)
            time.sleep(random.uniform(0, 2 * mean_pause_s))

    def _load_or_unload(self, random):
        absent = [model for model in MODELS if not self._fleet.is_loaded(model)]
        if random.randrange(len(MODELS) - FEWEST_LOADED) < len(absent):
            self._fleet.load(random.choice(absent))
            self.report.count("loads")
        else:
            self._fleet.unload(random.choice([model for model in MODELS if model not in absent]))
            self.report.count("unloads")

    def _kill_instance(self, random):
        """Only a ready one: a death during a load rightly fails that load."""
        model = random.choice(MODELS)
        if self._fleet.is_loaded(model):
            workers = self._server.describe(f"m{model}").get("workers", [])
            pids = [each["pid"] for each in workers if each["status"] == "READY"]
            self._kill(model, "instance", [each for each in self._server.descendants() if each.pid in pids])

    def _kill_services(self, seconds):
        random = self._random("services")
        names = ["template", "gunicorn"] * max(1, int(seconds / 10))
        random.shuffle(names)
        for name in names:
            time.sleep(random.uniform(0.5, 1.5) * seconds / len(names))
            found = self._server.descendants(f"mms-{name}")
            self._kill(name, name, sorted(found, key=psutil.Process.create_time))

    def _kill(self, target, kind, candidates):
        """The first candidate only: a fork bears its parent's name for a moment."""
        if candidates:
            self._fleet.kills[target].append(time.monotonic())
            with contextlib.suppress(psutil.NoSuchProcess):
                candidates[0].kill()
                self.report.count(f"{kind} kills")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="mms-soak-"))
    print(f"{options.seconds} s, seed {options.seed}, log in {folder}/server.log", flush=True)
    build(folder / "models")
    (folder / "tmp").mkdir()
    server = Server(folder, ["--multi-model", "--http-workers", 2], {"TMPDIR": str(folder / "tmp")})
    soak = Soak(server, Fleet(server, folder / "models"), Releases(server, folder / "releases"), options.seed)
    report = soak.report
    try:
        server.wait_until_healthy()
        soak.visit_all()
        report.before = levels.settled(server, folder / "tmp")
        soak.run(options.seconds)
        soak.visit_all()
        report.after = levels.settled(server, folder / "tmp")
    finally:
        code = server.stop()
    _, survivors = psutil.wait_procs(server.survivors(), timeout=5)
    if code or survivors or "a supervisor task failed" in server.log:
        report.count(UNCLEAN, f"exit code {code}, survivors {survivors}; see the log")
    print(report.table())
    if failures := report.failures():
        return f"FAILED: {', '.join(failures)}"
    shutil.rmtree(folder)
    print("Passed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
