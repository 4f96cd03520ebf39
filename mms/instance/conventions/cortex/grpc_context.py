"""What a gRPC predictor gets as `context`, and as a streamed `payload`."""

import contextlib
import time
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from mms.core.errors import Code, StatusError
from mms.ipc import frames, grpc_calls
from mms.ipc.frames import Channel, Header

if TYPE_CHECKING:
    import grpc


class Metadatum(NamedTuple):
    key: str
    value: str | bytes


class Context:
    """The part of `grpc.ServicerContext` that has a meaning behind a gateway."""

    def __init__(self, call: Header, deadline: float) -> None:
        self._call, self._deadline = call, deadline
        self._code, self._details = Code.OK, ""
        self._initial: bytes | None = b""  # This is a record to send, or None once it is too late.
        self._trailing: grpc_calls.Metadata = ()
        self._callbacks: list[Callable[[], object]] = []

    def invocation_metadata(self) -> tuple[Metadatum, ...]:
        return tuple(Metadatum(*each) for each in grpc_calls.read_metadata(self._call["metadata"]))

    def peer(self) -> str:
        return str(self._call["peer"])

    def time_remaining(self) -> float:
        return max(self._deadline - time.monotonic(), 0.0)

    def is_active(self) -> bool:
        return self.time_remaining() > 0

    def add_callback(self, callback: Callable[[], object]) -> bool:
        self._callbacks.append(callback)
        return True

    def send_initial_metadata(self, initial_metadata: grpc_calls.Metadata) -> None:
        if self._initial != b"":
            raise ValueError("initial metadata can be sent once, before the first message")
        self._initial = frames.pack({"initial": grpc_calls.write_metadata(initial_metadata)})

    def set_trailing_metadata(self, trailing_metadata: grpc_calls.Metadata) -> None:
        self._trailing = grpc_calls.write_metadata(trailing_metadata)

    def set_code(self, code: "grpc.StatusCode") -> None:
        self._code = Code[code.name]

    def set_details(self, details: str) -> None:
        self._details = details

    def abort(self, code: "grpc.StatusCode", details: str) -> NoReturn:
        raise StatusError(Code[code.name] or Code.UNKNOWN, details)

    def abort_with_status(self, status: "grpc.Status") -> NoReturn:
        self.set_trailing_metadata(status.trailing_metadata)
        self.abort(status.code, status.details)

    # The rest is for the server.

    def raise_for_code(self) -> None:
        if self._code:
            raise StatusError(self._code, self._details)

    def message_record(self, message: bytes) -> bytes:
        return self._take_initial() + frames.pack({}, message)

    def status_record(self, code: Code, details: str) -> bytes:
        return self._take_initial() + grpc_calls.pack_status(code, details, self._trailing)

    def run_callbacks(self) -> None:
        for callback in self._callbacks:
            callback()

    def _take_initial(self) -> bytes:
        record, self._initial = self._initial, None
        return record or b""


def read_feed(path: str) -> Generator[bytes, None, None]:
    """The caller's messages. The gateway hangs up at the deadline, so the wait needs no timeout here."""
    try:
        channel = Channel.connect(path, None)
    except OSError:
        raise StatusError(
            Code.ABORTED, "The call cannot be repeated: its stream of requests has been read."
        ) from None
    with contextlib.closing(channel):
        while True:
            try:
                header, message = channel.receive()
            except OSError:
                raise StatusError(Code.CANCELLED, "The caller went away.") from None
            if not header:
                return
            yield message
