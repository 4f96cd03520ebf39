"""The calls of the Open Inference Protocol that are about models and run none, for HTTP and gRPC alike."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import orjson

import mms
from mms.catalog import V2_METADATA, Trait
from mms.client import versions
from mms.client.client import Client
from mms.core.errors import BadRequest, Error, NoSuchModel
from mms.core.names import check_name
from mms.ipc.messages import Request
from mms.ipc.state import ModelRecord, ModelStatus
from mms.settings.server import Settings

NO_SHARED_MEMORY = "Shared memory is not supported. Send the tensors in the request."
_EXTENSIONS = ("binary_tensor_data", "classification", "generate", "model_configuration", "model_repository")
_STATES = {ModelStatus.READY: "READY", ModelStatus.PENDING: "LOADING", ModelStatus.FAILED: "UNAVAILABLE"}
_UNMEASURED = ("compute_input", "compute_output", "cache_hit", "cache_miss")


def in_tritons_words(error: Error) -> Error:
    """Code that was written for Triton compares the start of this text."""
    return error.reworded(f"Request for unknown model: {error}") if isinstance(error, NoSuchModel) else error


@contextlib.contextmanager
def tritons_words() -> Iterator[None]:
    try:
        yield
    except NoSuchModel as error:
        raise in_tritons_words(error) from None


class OpenInference:
    """Each result is the JSON of a reply. The methods raise Error."""

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._settings = client, settings

    def server(self) -> dict[str, Any]:
        return {"name": "mms", "version": mms.__version__, "extensions": [*_EXTENSIONS, "statistics"]}

    def is_ready(self) -> bool:
        state = self._client.state()
        return state.started and (self._settings.multi_model or all(map(_serves, state.models.values())))

    def is_model_ready(self, name: str, version: str | None) -> bool:
        """An entry of the store is loaded for this, because clients ask before their first request."""
        try:
            self._client.ensure(name, version=version)
            return _serves(model := self._client.resolve(name, version)) and not model.is_refused_on_v2
        except Error:
            return False

    def config(self, name: str, version: str | None) -> dict[str, Any]:
        with tritons_words():
            self._client.ensure(name)
            model = self._client.resolve(name, version)
            if model.status == ModelStatus.READY and Trait.TENSORS not in model.traits:
                return {"name": name, "platform": "python", "max_batch_size": 0, "input": [], "output": []}
            reply = self._client.ask_model(
                name, Request(method="GET", path=name, operation=V2_METADATA), version
            )
        return {"name": name, "platform": model.runtime, **orjson.loads(reply.read())}

    def metadata(self, name: str, version: str | None) -> dict[str, Any]:
        config = self.config(name, version)
        batch = [-1] if config["max_batch_size"] else []

        def described(tensor: dict[str, Any]) -> dict[str, Any]:
            datatype = tensor.get("data_type", "").removeprefix("TYPE_").replace("STRING", "BYTES")
            return {"name": tensor["name"], "datatype": datatype, "shape": batch + tensor["dims"]}

        return {
            "name": name,
            "versions": versions.known(self._client.loads(name), name),
            "platform": config["platform"],
            **{f"{side}s": list(map(described, config[side])) for side in ("input", "output")},
        }

    def statistics(self, name: str, version: str | None) -> dict[str, Any]:
        """An empty name stands for all."""
        traffic = self._client.ask("traffic", name=name or None)["models"]
        rows: list[dict[str, Any]] = []
        for each in [name] if name else self._client.state().by_name:
            with tritons_words():
                self._client.resolve(each, version)
            shown = [version] if version else versions.known(self._client.loads(each), each)
            rows += (_statistics(each, one, traffic.get(each, {}).get(one, {})) for one in shown)
        return {"model_stats": rows}

    def index(self, only_ready: bool) -> list[dict[str, str]]:
        rows = [
            {
                "name": name,
                "version": each,
                "state": _STATES[ModelStatus(model.status)],
                "reason": model.error or "",
            }
            for models in self._client.state().by_name.values()
            for model in models
            for name in model.servables or [model.name]
            for each in versions.names(model, name)
        ]
        if self._settings.multi_model:
            others = set(self._client.ask("list_repository")["names"]) - {each["name"] for each in rows}
            rows += (
                {"name": each, "version": "", "state": "UNAVAILABLE", "reason": "unloaded"} for each in others
            )
        return sorted(
            (each for each in rows if each["state"] == "READY" or not only_ready),
            key=lambda each: each["name"],
        )

    def load(self, name: str, parameters: Iterable[str]) -> None:
        try:
            self._require_multi_model()
            if given := [each for each in parameters if each == "config" or each.startswith("file:")]:
                raise BadRequest(
                    f"the parameter {given[0]!r:.80} is not supported; put the files in the repository"
                )
            self._client.ask("load_from_repository", name=check_name(name))
        except Error as error:
            raise error.reworded(f"failed to load {name!r:.300}: {error}") from None

    def unload(self, name: str) -> None:
        self._require_multi_model()
        with tritons_words():
            self._client.ask("unload_from_repository", name=check_name(name))

    def _require_multi_model(self) -> None:
        if not self._settings.multi_model:
            raise BadRequest("In single-model mode no model is loaded or unloaded. Start with --store.")


def _serves(model: ModelRecord) -> bool:
    return model.status == ModelStatus.READY and bool(model.ready or not model.settings.min_worker)


def _statistics(name: str, version: str, traffic: dict[str, list[float]]) -> dict[str, Any]:
    def duration(key: str) -> dict[str, int]:
        count, seconds = traffic.get(key, (0, 0))
        return {"count": int(count), "ns": int(seconds * 1e9)}

    measured = {"success": "successes", "fail": "failures", "queue": "queue", "compute_infer": "compute"}
    return {
        "name": name,
        "version": version,
        "inference_count": duration("successes")["count"],
        "execution_count": duration("compute")["count"],
        "inference_stats": {key: duration(measured.get(key, "")) for key in (*measured, *_UNMEASURED)},
    }
