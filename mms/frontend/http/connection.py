"""One client's requests, one after another."""

import logging
from collections.abc import Callable
from typing import TypeAlias

import gevent
import orjson

from mms.core.errors import Error, Unavailable
from mms.frontend.http.budget import BodyBudget
from mms.frontend.http.channel import Channel
from mms.frontend.http.request import HttpRequest
from mms.frontend.http.response import ClientGone, ResponseWriter
from mms.ipc.messages import JSON, Response

log = logging.getLogger(__name__)

_LINE_ENDS = b"\r\n"

Application: TypeAlias = Callable[[HttpRequest], Response]


class Connection:
    def __init__(self, channel: Channel, peer: str, application: Application, budget: BodyBudget) -> None:
        self.channel, self._peer, self._application, self._budget = channel, peer, application, budget
        self.idle = False  # It waits for a request's first byte.
        self.used = False
        self.last_request = False  # Once this is set, the next answer closes the connection.

    def serve(self, idle_s: float) -> None:
        """Killing the greenlet answers its request with 503."""
        channel = self.channel
        writer = ResponseWriter(channel, self._may_keep_alive)
        try:
            channel.read_ready()
            while True:
                if channel.buffer:
                    if self.used:
                        gevent.sleep(0)  # Pipelined requests take turns with other clients.
                elif self.last_request and self.used:
                    return
                else:
                    self.idle = True
                    channel.await_request(idle_s)
                    self.idle = False
                if channel.buffer[0] in _LINE_ENDS:  # Some clients end a body with an extra empty line.
                    channel.buffer = channel.buffer.lstrip(_LINE_ENDS)
                    if not channel.buffer:
                        continue
                self.used = True
                if not self._answer(writer):
                    return
        except (OSError, ClientGone):
            pass
        finally:
            channel.close()

    def _answer(self, writer: ResponseWriter) -> bool:
        """Answer one request, and say whether another may follow."""
        channel, request = self.channel, HttpRequest(self.channel, self._budget)
        writer.begun = False
        try:
            request.receive()
        except Error as error:
            log.debug("refused a request from %s: %s", self._peer, error.message)
            self._refuse(writer, request, error)
            channel.linger()
            return False
        except gevent.GreenletExit:
            return self._refuse(writer, request, _stopped())
        try:
            try:
                response = self._application(request)
            finally:
                request.release()
            keep_alive = writer.write(request, response)
        except ClientGone:
            raise
        except gevent.GreenletExit:
            return not writer.begun and self._refuse(writer, request, _stopped())
        except Exception as cause:
            failure = cause if isinstance(cause, Error) else Error(f"The server failed: {cause!r}")
            what = "broke off" if writer.begun else "failed"
            log.error("%s %r %s: %r", request.method, request.path, what, failure.message)
            if writer.begun:
                return False
            keep_alive = writer.write(request, _as_response(failure))
        unread = request.stream if request.stream and not request.stream.finished else None
        if not keep_alive:
            if unread or channel.buffer:
                channel.linger()
        elif unread:
            unread.skip()
            return unread.finished
        return keep_alive

    def _refuse(self, writer: ResponseWriter, request: HttpRequest, error: Error) -> bool:
        self.last_request = True
        return writer.write(request, _as_response(error))

    def _may_keep_alive(self, request: HttpRequest) -> bool:
        options = request.headers.get("connection", "").lower()
        if self.last_request or "close" in options or (request.is_http_10 and "keep-alive" not in options):
            return False
        return not request.stream or request.stream.can_skip()


def _stopped() -> Error:
    return Unavailable("The server stopped before this request was answered.")


def _as_response(error: Error) -> Response:
    body = orjson.dumps({"error": error.message}, option=orjson.OPT_APPEND_NEWLINE)
    return Response(body, JSON, error.status, {"retry-after": "1"} if error.status == 503 else None)
