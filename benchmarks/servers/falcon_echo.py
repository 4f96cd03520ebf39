"""falcon on gunicorn's stock gevent worker, returning the request: a front end with no model behind it."""

from collections.abc import Sequence
from dataclasses import replace

from benchmarks.models import JSON, Model
from benchmarks.servers.base import FixedServer
from benchmarks.traffic import Traffic
from benchmarks.workspace import SERVED
from mms.system.processes import python_command


class FalconServer(FixedServer):
    route = "/invocations"
    distributions = ("falcon", "gunicorn", "gevent")

    def _spawn_gunicorn(self, app: str) -> None:
        flags = ["--worker-class=gevent", f"--bind=127.0.0.1:{self.port}", "--no-control-socket"]
        command = python_command("gunicorn", *flags, f"falcon_apps:{app}")
        self._spawn(command, self._probe("/ping"), PYTHONPATH=str(SERVED))


class FalconEcho(FalconServer):
    name = "falcon-echo"

    def traffic(self, *models: Model, content_type: str = JSON) -> Traffic:
        return replace(
            super().traffic(*models), expected=models[0].x, values_of=lambda reply: reply["instances"]
        )

    def _serve(self, models: Sequence[Model]) -> None:
        self._spawn_gunicorn("create()")
        self.traffic(*models).once()
