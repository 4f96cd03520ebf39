"""A real `mms serve`, and the calls that a user makes to it."""

import contextlib
import os
import signal
import subprocess

import psutil
import pytest
import requests

from tests.support.system import MMS, free_ports, wait_for


class Server:
    def __init__(self, folder, flags, env, prefix=()):
        self.folder = folder
        self.port = free_ports(1)[0]
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = folder / "server.log"
        self._seen = set()
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*prefix, MMS, "serve", "--host", "127.0.0.1", "--port", str(self.port), *map(str, flags)],
                env={**os.environ, "MMS_ENGINE": "embedded", "MMS_MODEL_ROOT": "/", **env},
                cwd=folder,
                stdout=log,
                stderr=log,
            )

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def wait_until_healthy(self):
        def healthy():
            assert self.process.poll() is None, self.log
            with contextlib.suppress(requests.ConnectionError):
                return self.get("/ping").status_code == 200

        wait_for(healthy, "the server to start", timeout=120)

    def request(self, method, path, **options):
        return requests.request(method, self.url + path, **{"timeout": 90, **options})

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, **options):
        return self.request("POST", path, **options)

    def try_load(self, name, url, **settings):
        return self.post("/models", json={"model_name": name, "url": str(url), **settings})

    def load(self, name, url, **settings):
        reply = self.try_load(name, url, **settings)
        assert reply.status_code == 200, reply.text
        return reply

    def unload(self, name):
        return self.request("DELETE", f"/models/{name}")

    def unload_all(self):
        for name in self.get("/models").json():
            self.unload(name)

    def invoke(self, name, **options):
        return self.post(f"/models/{name}/invoke", **options)

    def predict(self, name, instances):
        reply = self.invoke(name, json={"instances": instances})
        assert reply.status_code == 200, reply.text
        return reply.json()["predictions"]

    def describe(self, name):
        return self.get(f"/models/{name}").json()

    def workers(self, name):
        return [each for each in self.describe(name)["workers"] if each["status"] == "READY"]

    def in_flight(self, name):
        """How many of the model's requests wait or run."""
        series = f'mms_in_flight{{model="{name}"}} '
        return next(
            int(float(each[len(series) :]))
            for each in self.get("/metrics").text.splitlines()
            if each.startswith(series)
        )

    def has_merged(self):
        """Whether any run so far has had more than one row."""
        lines = self.get("/metrics").text.splitlines()
        rows, runs = (
            sum(float(each.split()[-1]) for each in lines if each.startswith(f"mms_batch_size_{part}"))
            for part in ("sum", "count")
        )
        return rows > runs

    def descendants(self, name=""):
        """Processes under the supervisor whose name starts with `name`."""
        found = []
        with contextlib.suppress(psutil.NoSuchProcess):
            for each in psutil.Process(self.process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    if each.name().startswith(name):
                        found.append(each)
        self._seen.update(found)
        return found

    def survivors(self):
        return [each for each in self._seen if is_alive(each)]

    def stop(self, how=signal.SIGTERM):
        if self.process.poll() is None:
            self.descendants()
            self.process.send_signal(how)
        return self.process.wait(40)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def error_of(reply, status):
    """The message of a JSON error with this status."""
    assert reply.status_code == status, reply.text
    assert reply.headers["Content-Type"] == "application/json"
    return reply.json()["error"]


def _servers(tmp_path_factory):
    started = []

    def start(*flags, env=None, wait=True, prefix=()):
        started.append(server := Server(tmp_path_factory.mktemp("server"), flags, env or {}, prefix))
        if wait:
            server.wait_until_healthy()
        return server

    yield start
    for server in started:
        server.stop()
    for server in started:
        wait_for(lambda server=server: not server.survivors(), "the server's processes to end", timeout=30)
        assert "a supervisor task failed" not in server.log, server.log


@pytest.fixture
def start_server(tmp_path_factory):
    """Starts servers that last for one test."""
    yield from _servers(tmp_path_factory)


@pytest.fixture(scope="session")
def start_lasting_server(tmp_path_factory):
    yield from _servers(tmp_path_factory)


@pytest.fixture(scope="module")
def _shared_server(start_lasting_server):
    """One for each file, so that its log and counters do not depend on which files ran before."""
    server = start_lasting_server("--multi-model", "--http-workers", 2)
    yield server
    server.stop()


@pytest.fixture
def server(_shared_server):
    """A multi-model server with two front-end workers, shared by a file's tests and emptied after each."""
    yield _shared_server
    _shared_server.unload_all()
