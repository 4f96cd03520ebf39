"""Takes one call to a model, and its messages and status back."""

import contextlib
import time
from collections.abc import Generator, Iterator

import grpc

from mms.client import similar
from mms.client.client import Client
from mms.core.errors import Code, Error, NoSuchModel, StatusError
from mms.core.versions import ROUTING_KEY_HEADER, VERSION_HEADER
from mms.ipc import frames, grpc_calls
from mms.ipc.messages import Request
from mms.settings.server import Settings


def deadline_of(context: grpc.ServicerContext) -> float:
    """It is centuries away if the caller has set none."""
    return time.monotonic() + context.time_remaining()


@contextlib.contextmanager
def reporting_errors(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except Error as error:
        grpc_calls.abort(context, error)


class Relay:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._settings = client, settings

    def ensure(self, name: str, context: grpc.ServicerContext, version: str | None = None) -> None:
        """Have the store load the name, for no longer than the caller waits."""
        deadline = min(deadline_of(context), time.monotonic() + self._settings.model.timeout)
        try:
            self._client.ensure(name, deadline, version)
        except NoSuchModel as error:
            # This port takes no token, so its callers may list models only where everybody may.
            if not self._settings.token and (names := self._client.similar_names(error)):
                raise similar.mentioned_in(error, names) from None
            raise

    def call(
        self, name: str, version: str | None, request: Request, context: grpc.ServicerContext
    ) -> Generator[bytes, None, None]:
        """The reply's messages. Call `ensure` first. Raises Error, also for the model's own status."""
        model = self._client.resolve(name, version)
        request.deadline = min(deadline_of(context), time.monotonic() + model.settings.timeout)
        if key := dict(context.invocation_metadata()).get(ROUTING_KEY_HEADER):
            request.headers[ROUTING_KEY_HEADER] = str(key)
        try:
            response = self._client.invoke(name, request, version, lambda: not context.is_active())
        finally:
            trailing = ((VERSION_HEADER, request.version_name),) if request.version_name else ()
            context.set_trailing_metadata(trailing)
        body = response.body
        try:
            if response.content_type != grpc_calls.CONTENT_TYPE:  # The model was replaced meanwhile.
                raise StatusError(Code.UNIMPLEMENTED, f"Model {name} no longer offers {request.path}.")
            for chunk in [body] if isinstance(body, bytes) else body:
                yield from _messages(chunk, context, trailing)
        finally:
            if close := getattr(body, "close", None):
                close()


def _messages(
    records: bytes, context: grpc.ServicerContext, ours: tuple[tuple[str, str], ...]
) -> Iterator[bytes]:
    for header, message in frames.unpack(records):
        if not header:
            yield message
        elif "initial" in header:
            context.send_initial_metadata(grpc_calls.read_metadata(header["initial"]))
        else:
            context.set_trailing_metadata((*ours, *grpc_calls.read_metadata(header["trailing"])))
            if header["code"]:
                raise StatusError(Code(header["code"]), header["details"])
