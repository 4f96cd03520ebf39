"""Seldon's MLServer, with a process for each model or one for all."""

import json
from pathlib import Path
from typing import ClassVar

from benchmarks.models import Model
from benchmarks.processes import free_port
from benchmarks.servers.base import OpenInferenceServer
from benchmarks.servers.environments import Environment
from benchmarks.workspace import SERVED


class MLServer(OpenInferenceServer):
    name = "mlserver"
    # Its workers die with a newer uvloop. It uses orjson if that is installed.
    environment: ClassVar[Environment] = Environment(
        name, "mlserver==1.7.1", "uvloop==0.21.0", "tensorflow-cpu", "orjson", borrows=True
    )

    def _start(self) -> None:
        models = self.folder / "models"
        models.mkdir()
        settings = {
            "host": "127.0.0.1",
            "http_port": self.port,
            "grpc_port": free_port(),
            "metrics_endpoint": None,
            "debug": False,  # which also ends the access log
            "gzip_enabled": False,
            "load_models_at_startup": False,
            "parallel_workers": 1,
        }
        (models / "settings.json").write_text(json.dumps(settings))
        command = [self.environment.bin / "mlserver", "start", models]
        self._spawn(command, self._probe("/v2/health/live"), PYTHONPATH=str(SERVED))

    def _lay_out(self, model: Model, folder: Path) -> None:
        super()._lay_out(model, folder)
        parameters = {"uri": str(folder), "inference_pool_gid": self._pool(model)}
        settings = {"name": model.name, "implementation": "mlserver_model.Runtime", "parameters": parameters}
        (folder / "model-settings.json").write_text(json.dumps(settings))

    def _pool(self, model: Model) -> str | None:
        return model.name


class SharedMLServer(MLServer):
    name = "mlserver-shared"

    def _pool(self, model: Model) -> str | None:
        return None
