"""`mms serve`, with its defaults."""

import io
import json
import shutil
import subprocess
import tarfile
from dataclasses import replace
from pathlib import Path

from benchmarks.models import JSON, Model, encode
from benchmarks.servers.base import ManagedServer
from benchmarks.traffic import Traffic, call
from benchmarks.workspace import ROOT, SERVED, WORKSPACE, Failure
from mms.system.processes import python_command


class Mms(ManagedServer):
    name = "mms"
    route = "/models/{}/invoke"
    distributions = ("mms-server", "tensorflow")

    def __init__(self, *flags: object) -> None:
        self._flags = flags

    def traffic(self, *models: Model, content_type: str = JSON) -> Traffic:
        traffic, model = super().traffic(*models, content_type=content_type), models[0]
        if model.has_handler or not model.file:
            return traffic
        if model.file.is_file():
            return replace(traffic, body=encode(model.x[None], content_type))
        body = json.dumps({"inputs": bytes(model.x.astype("uint8")).decode()}).encode()
        return replace(traffic, body=body, values_of=lambda reply: [reply[0]["score"]])

    def _start(self, **variables: str) -> None:
        command = python_command("mms", "serve", "--multi-model", "--port", self.port, *self._flags)
        self._spawn(command, self._probe("/ping"), **variables)

    def _lay_out(self, model: Model, folder: Path) -> None:
        if not model.has_handler:
            self._copy_file(model, folder)
            return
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


class ReleasedMms(Mms):
    """The first release's code, on this environment's libraries. It needs the repository's history."""

    name = "mms-first-release"

    def _start(self, **variables: str) -> None:
        if not (folder := WORKSPACE / self.name).exists():
            archive = subprocess.run(["git", "archive", self._commit(), "mms"], cwd=ROOT, capture_output=True)
            if archive.returncode:
                raise Failure(archive.stderr.decode())
            with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
                files.extractall(folder, filter="data")
        super()._start(PYTHONPATH=str(folder))

    def _commit(self) -> str:
        return "f715e5b"


class MmsWithoutReleases(ReleasedMms):
    """The last code that had no weights, shadows or replay gate."""

    name = "mms-without-releases"

    def _commit(self) -> str:
        command = ["git", "log", "--diff-filter=A", "--format=%H~", "--", "mms/client/shadow.py"]
        return subprocess.check_output(command, cwd=ROOT, text=True).strip()
