"""The public `context` of a multi-model-server handler. Unit tests can build one without a server."""

from collections.abc import Mapping, Sequence
from typing import Any

from mms.metrics.metrics_store import MetricsStore

__all__ = ["Context", "RequestProcessor"]


class _Headers(dict[str, Any]):
    """It finds a name in any case, as HTTP does."""

    def _spelled(self, key: object) -> Any:
        if not isinstance(key, str) or super().__contains__(key):
            return key
        lower = key.lower()
        return next((each for each in self if each.lower() == lower), key)

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._spelled(key))

    def __getitem__(self, key: str) -> Any:
        return super().__getitem__(self._spelled(key))

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(self._spelled(key), value)

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(self._spelled(key), default)


class RequestProcessor:
    """One request's headers, and the status and headers of its response."""

    def __init__(self, request_header: Mapping[str, Any] | None) -> None:
        self._request_header = _Headers(request_header or ())
        self._response_header = _Headers()
        self._status_code = 200
        self._reason_phrase: str | None = None

    def get_request_properties(self) -> dict[str, Any]:
        return self._request_header

    def get_request_property(self, key: str) -> Any:
        return self._request_header.get(key)

    def report_status(self, code: int, reason_phrase: str | None = None) -> None:
        self._status_code, self._reason_phrase = code, reason_phrase

    def get_response_status_code(self) -> int:
        return self._status_code

    def get_response_status_phrase(self) -> str | None:
        return self._reason_phrase

    def add_response_property(self, key: str, value: str) -> None:
        self._response_header[key] = value

    def get_response_headers(self) -> dict[str, Any]:
        return self._response_header

    def get_response_header(self, key: str) -> Any:
        return self._response_header.get(key)


class Context:
    """One lasts as long as its instance. `idx` is a position in the batch that is being handled."""

    request_ids: Mapping[int, str] = {}
    request_processor: Sequence[RequestProcessor] = ()

    def __init__(
        self,
        model_name: str,
        model_dir: str,
        manifest: dict[str, Any] | None,
        batch_size: int,
        gpu: int | None,
        mms_version: str,
    ) -> None:
        self.model_name = model_name
        self.manifest = manifest
        self.system_properties: dict[str, Any] = {
            "model_dir": model_dir,
            "gpu_id": gpu,
            "batch_size": batch_size,
            "server_name": "MMS",
            "server_version": mms_version,
        }
        self.metrics = MetricsStore(None, model_name)

    def get_request_id(self, idx: int = 0) -> str | None:
        return self.request_ids.get(idx)

    def get_request_header(self, idx: int, key: str) -> Any:
        return self.request_processor[idx].get_request_property(key)

    def get_all_request_header(self, idx: int) -> dict[str, Any]:
        return self.request_processor[idx].get_request_properties()

    def set_response_header(self, idx: int, key: str, value: str) -> None:
        self.request_processor[idx].add_response_property(key, value)

    def get_response_headers(self, idx: int) -> dict[str, Any]:
        return self.request_processor[idx].get_response_headers()

    def set_response_content_type(self, idx: int, value: str) -> None:
        self.set_response_header(idx, "content-type", value)

    def get_response_content_type(self, idx: int) -> Any:
        return self.request_processor[idx].get_response_header("content-type")

    def set_response_status(self, code: int = 200, phrase: str = "", idx: int = 0) -> None:
        self.request_processor[idx].report_status(code, phrase)

    def set_all_response_status(self, code: int = 200, phrase: str = "") -> None:
        for each in self.request_processor:
            each.report_status(code, phrase)

    def get_response_status(self, idx: int) -> tuple[int, str | None]:
        processor = self.request_processor[idx]
        return processor.get_response_status_code(), processor.get_response_status_phrase()
