"""Targets for the front end, from a connection's bytes to the point where another process is asked."""

import functools
import io
import re
import tempfile
import zlib
from pathlib import Path
from types import SimpleNamespace

from mms.core.errors import Error, Unavailable
from mms.frontend.app import Application
from mms.frontend.http.budget import BodyBudget
from mms.frontend.http.channel import Channel
from mms.frontend.http.connection import Connection
from mms.ipc import frames
from mms.ipc.messages import Response
from mms.ipc.paths import Paths
from mms.settings.server import Settings

_MAX_BODY = 4096


class _Recording(Channel):
    """A client that sends `data`, at most `most` bytes at a time, and then leaves."""

    def __init__(self, data, most):
        self.buffer, self.timeout, self.sent = bytearray(), 1, bytearray()
        self.socket = SimpleNamespace(getsockname=lambda: ("127.0.0.1", 8080))
        self._stream, self._most = io.BytesIO(data), most

    def _receive(self, most):
        if not (data := self._stream.read(min(most, self._most))):
            raise ConnectionError("the client closed the connection")
        return data

    def send(self, data):
        self.sent += data

    def _nothing(self):
        pass

    read_ready = linger = close = has_left = _nothing


def _converse(application, data, most=2**16):
    """The status of each answer."""
    channel = _Recording(data, most)
    Connection(channel, "peer", application, BodyBudget(2**20, 1)).serve(1)
    statuses = [int(each) for each in re.findall(rb"HTTP/1\.1 (\d{3}) [\w -]+\r\n", channel.sent)]
    assert 500 not in statuses, channel.sent
    return statuses


def connection(data):
    """The way that the bytes are cut into reads must not change which requests get through."""

    def requests(most):
        seen = []

        def application(request):
            body = request.read_body(_MAX_BODY)
            assert len(body) <= _MAX_BODY
            headers = {name: value for name, value in request.headers.items() if name != "x-request-id"}
            assert not re.search(r"[\r\n\0]", "".join([*headers, *headers.values(), request.target]))
            seen.append((request.method, request.path, request.query, headers, zlib.crc32(body)))
            return Response(b"")

        def closing_on_errors(request):
            try:
                return application(request)
            except Error:  # Whether an unread body is skipped depends on how much of it has come.
                request.headers["connection"] = "close"
                raise

        _converse(closing_on_errors, data, most)
        return seen

    assert requests(3) == requests(2**16)


def routes(data):
    """The lines are a method with a target, a header, and the body. No model is loaded."""
    line, header, body = (*data.split(b"\n", 2), b"", b"")[:3]
    head = [line + b" HTTP/1.1", header or b"A: b", b"Content-Length: %d" % len(body)]
    _converse(_application()[0].answer, b"\r\n".join([*head, b"", body]))


@functools.cache
def _application():
    folder = tempfile.TemporaryDirectory()
    paths = Paths(Path(folder.name), Path(folder.name))
    application = Application(Settings(multi_model=True), paths)
    application._inference._client.ask = _ask
    return application, folder


def _ask(command, **arguments):
    frames.pack_head(arguments)
    raise Unavailable("There is no supervisor.")
