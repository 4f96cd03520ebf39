"""What scenarios need from a server."""

import importlib.metadata
import json
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self

from benchmarks.models import JSON, Model, encode
from benchmarks.processes import Tree, free_port
from benchmarks.servers.environments import Environment
from benchmarks.traffic import Traffic, call
from benchmarks.workspace import SERVED, WORKSPACE, Failure


class Server(ABC):
    """Runs inside a `with` block, on loopback."""

    name: ClassVar[str]
    route: ClassVar[str]  # of a prediction, with {} for the model's name
    environment: ClassVar[Environment | None] = None
    distributions: ClassVar[tuple[str, ...]] = ()  # whose versions matter, without an environment
    cold_rounds = 0  # of traffic that a new server needs to reach its speed

    tree: Tree

    def __enter__(self) -> Self:
        if self.environment:
            self.environment.install()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._models: list[Model] = []
        with ExitStack() as stack:
            # Not in the workspace: the paths of Unix sockets must be short.
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
            self._processes = stack.enter_context(ExitStack())
            self._start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def versions(self) -> dict[str, str]:
        if self.environment:
            return self.environment.versions()
        return {name: importlib.metadata.version(name) for name in self.distributions}

    def stage(self, model: Model) -> Path:
        """Lay out the model's files, if that has not been done, so that a timed load need not."""
        folder = self.folder / "models" / model.name
        if not folder.exists():
            folder.mkdir(parents=True)
            self._lay_out(model, folder)
        return folder

    @abstractmethod
    def load(self, *models: Model) -> None:
        """Return when each has given a right answer."""

    @abstractmethod
    def unload_all(self) -> None: ...

    def traffic(self, *models: Model, content_type: str = JSON) -> Traffic:
        """The first model's sample, for each of the models in turn."""
        paths = tuple(self.route.format(model.name) for model in models)
        return Traffic(self.url, paths, encode(models[0].x, content_type), models[0].y, content_type)

    def _start(self) -> None:  # noqa: B027
        """Start whatever runs before the first load."""

    def _lay_out(self, model: Model, folder: Path) -> None:
        shutil.copy(SERVED / "work.py", folder)
        self._copy_file(model, folder)
        if model.saved_model:
            shutil.copytree(model.saved_model, folder / "saved_model")

    def _copy_file(self, model: Model, folder: Path) -> None:
        """Each model gets weights of its own, which no other shares in the page cache."""
        if model.file:
            (shutil.copytree if model.file.is_dir() else shutil.copy)(model.file, folder / model.file.name)

    def _spawn(self, command: Sequence[object], ready: Callable[[], object], **variables: str) -> None:
        """Start a process, and wait until `ready` no longer raises Failure."""

        def is_ready() -> bool:
            try:
                ready()
            except Failure:
                return False
            return True

        log = WORKSPACE / "logs" / f"{self.name}.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        self.tree = Tree(command, self.folder, log, variables)
        self._processes.callback(self.tree.stop)
        self.tree.wait_until(is_ready)

    def _probe(self, path: str) -> Callable[[], object]:
        return lambda: call("GET", self.url + path)


class ManagedServer(Server):
    """Loads and unloads models while it runs."""

    def load(self, *models: Model) -> None:
        for model in models:
            self._load(model, self.stage(model))
            self._models.append(model)
            self.traffic(model).once()

    def unload_all(self) -> None:
        while self._models:
            self._unload(self._models.pop())

    @abstractmethod
    def _load(self, model: Model, folder: Path) -> None: ...

    def _unload(self, model: Model) -> None:
        call("DELETE", f"{self.url}/models/{model.name}")


class OpenInferenceServer(ManagedServer):
    """Speaks the Open Inference Protocol, with its model repository extension."""

    route = "/v2/models/{}/infer"

    def traffic(self, *models: Model, content_type: str = JSON) -> Traffic:
        x = models[0].x
        body = {"inputs": [{"name": "x", "shape": x.shape, "datatype": "FP32", "data": x.tolist()}]}
        return replace(
            super().traffic(*models),
            body=json.dumps(body).encode(),
            values_of=lambda reply: reply["outputs"][0]["data"],
        )

    def _load(self, model: Model, folder: Path) -> None:
        call("POST", f"{self.url}/v2/repository/models/{model.name}/load")

    def _unload(self, model: Model) -> None:
        call("POST", f"{self.url}/v2/repository/models/{model.name}/unload")


class FixedServer(Server):
    """Has no load call, so it starts anew whenever its models change."""

    def load(self, *models: Model) -> None:
        self._processes.close()
        self._models += models
        self._serve(self._models)

    def unload_all(self) -> None:
        self._processes.close()
        self._models.clear()

    @abstractmethod
    def _serve(self, models: Sequence[Model]) -> None:
        """Return when each has given a right answer."""
