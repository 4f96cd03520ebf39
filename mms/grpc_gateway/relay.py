"""Takes one call to a model, and its messages and status back."""

import contextlib
import time
from collections.abc import Generator, Iterator
from typing import NoReturn

import grpc

from mms.client.client import Client
from mms.core.errors import Code, Error, StatusError
from mms.ipc import grpc_calls
from mms.ipc.messages import Request
from mms.ipc.state import ModelRecord
from mms.settings.server import Settings

_MAX_ERROR_BYTES = 1024  # clients refuse large trailers, and would lose the status with them


def deadline_of(context: grpc.ServicerContext) -> float:
    """Centuries away if the caller has set none."""
    return time.monotonic() + context.time_remaining()


@contextlib.contextmanager
def reporting_errors(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except Error as error:
        _abort(context, grpc_calls.code_of(error), error.message)


def _abort(context: grpc.ServicerContext, code: Code, details: str) -> NoReturn:
    if len(text := details.encode()) > _MAX_ERROR_BYTES:
        details = text[:_MAX_ERROR_BYTES].decode(errors="ignore") + "...TRUNCATED"
    context.abort(grpc.StatusCode[code.name], details)


class Relay:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._settings = client, settings

    def load_deadline(self, context: grpc.ServicerContext) -> float:
        return min(deadline_of(context), time.monotonic() + self._settings.model.timeout)

    def ensure(self, name: str, context: grpc.ServicerContext) -> None:
        """Have the store load the name, for no longer than the caller waits."""
        self._client.ensure(name, self.load_deadline(context))

    def find(self, name: str, version: str | None, context: grpc.ServicerContext) -> ModelRecord:
        return self._client.choose(self._client.ensure(name, self.load_deadline(context)), name, version)[0]

    def call(
        self, name: str, version: str | None, request: Request, context: grpc.ServicerContext
    ) -> Generator[bytes, None, None]:
        """The reply's messages. Raises Error, also for a status that the model chose."""
        model = self.find(name, version, context)
        request.deadline = min(deadline_of(context), time.monotonic() + model.settings.timeout)
        response = self._client.invoke(name, request, version, lambda: not context.is_active())
        body = response.body
        try:
            if response.content_type != grpc_calls.CONTENT_TYPE:  # it was replaced while the call waited
                raise StatusError(Code.UNIMPLEMENTED, f"Model {name} no longer offers {request.path}.")
            for chunk in [body] if isinstance(body, bytes) else body:
                yield from _messages(chunk, context)
        finally:
            if close := getattr(body, "close", None):
                close()


def _messages(records: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
    for header, message in grpc_calls.unpack(records):
        if not header:
            yield message
        elif "initial" in header:
            context.send_initial_metadata(grpc_calls.read_metadata(header["initial"]))
        else:
            context.set_trailing_metadata(grpc_calls.read_metadata(header["trailing"]))
            if header["code"]:
                raise StatusError(Code(header["code"]), header["details"])
