"""`mms serve`, with its defaults."""

import shutil
from pathlib import Path

from benchmarks.models import Model
from benchmarks.servers.base import ManagedServer
from benchmarks.traffic import call
from benchmarks.workspace import SERVED
from mms.system.processes import python_command


class Mms(ManagedServer):
    name = "mms"
    route = "/models/{}/invoke"
    distributions = ("mms-server", "tensorflow")

    def __init__(self, *flags: object) -> None:
        self._flags = flags

    def _start(self) -> None:
        self._spawn(
            python_command("mms", "serve", "--multi-model", "--port", self.port, *self._flags),
            self._probe("/ping"),
        )

    def _lay_out(self, model: Model, folder: Path) -> None:
        if not model.saved_model:
            super()._lay_out(model, folder)
            shutil.copy(SERVED / "handler.py", folder)
            return
        shutil.copytree(model.saved_model, folder / "1")
        if model.scripted:
            (folder / "code").mkdir()
            shutil.copy(SERVED / "inference.py", folder / "code")

    def _load(self, model: Model, folder: Path) -> None:
        call(
            "POST",
            f"{self.url}/models",
            json={"model_name": model.name, "url": str(folder), **model.settings},
        )
