"""Parses a request's line and headers. No message here quotes a header's value."""

from collections.abc import Iterator
from urllib.parse import unquote_to_bytes, urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from mms.core.errors import BadRequest, Error
from mms.frontend.http.channel import Channel

MAX_REQUEST_LINE = 4094
MAX_FIELD = 8190  # This includes the line ending.
MAX_FIELDS = 100

_SINGLE = ("host", "content-type", "content-length")


class Head:
    """A request without its body. httptools fills it in, through the `on_` methods."""

    __slots__ = ("_merged_fields", "headers", "is_http_10", "method", "path", "query", "target")

    # httptools looks each of these up for every request, and a failed look-up is slow.
    on_message_begin = on_headers_complete = on_body = on_message_complete = None
    on_chunk_header = on_chunk_complete = None

    def __init__(self) -> None:
        self.method = self.query = ""
        self.target = ""  # This is as the client sent it.
        self.path = ""  # This is percent-decoded.
        self.headers: dict[str, str] = {}  # The names are in lower case.
        self.is_http_10 = False
        self._merged_fields: tuple[str, ...] = ()

    def read(self, channel: Channel) -> None:
        """Raises Error for a head that is refused, and what `channel` raises."""
        # The parser never sees a body: it would skip one after an Upgrade header, and copy all others.
        parser = HttpRequestParser(self)
        try:
            end = channel.buffer.find(b"\r\n\r\n", 0, MAX_REQUEST_LINE)
            if end >= 0:  # It is all here, and too short to pass a limit on size.
                text = channel.take(end + 4)
                fields = text.count(b"\n") - 2
                parser.feed_data(text)
            else:
                fields = -1
                parser.feed_data(_read_request_line(channel))
                for line in read_fields(channel):
                    fields += 1
                    parser.feed_data(line)
        except HttpParserUpgrade:
            pass  # A server may ignore this offer.
        except HttpParserError as error:
            cause = str(error) if self.target else "it does not start with a method and a path"
            raise BadRequest(f"The request is not valid HTTP: {cause}.") from None
        if fields > MAX_FIELDS:
            raise _too_many_fields()
        if fields != len(self.headers) or self._merged_fields:
            self._check_fields(fields)
        if (version := parser.get_http_version()) != "1.1":
            if version != "1.0":
                raise BadRequest("The request must use HTTP/1.1 or HTTP/1.0.")
            self.is_http_10 = True
        self.method = parser.get_method().decode()
        self._split_target()

    def on_url(self, target: bytes) -> None:
        """The parser is fed whole lines, so it reports each part whole."""
        self.target = target.decode("latin-1")

    def on_header(self, raw_name: bytes, raw_value: bytes) -> None:
        name, headers = raw_name.decode().lower(), self.headers
        value = raw_value.decode("latin-1").strip(" \t")
        if name not in headers and "_" not in name:
            headers[name] = value
            return
        # A name with an underscore is dropped: in WSGI it would pass for one that a proxy vouches for.
        self._merged_fields += (name,)
        if name in headers:
            headers[name] += "," + value

    def _check_fields(self, lines: int) -> None:
        if lines != len(self.headers) + len(self._merged_fields):
            raise BadRequest("The request is not valid HTTP: it has an empty or folded line.")
        for name in self._merged_fields:
            if name in _SINGLE:
                raise BadRequest(f"The request has more than one {name.title()} header.")

    def _split_target(self) -> None:
        target = self.target
        if target[0] == "/":
            path, _, self.query = target.partition("#")[0].partition("?")
        elif "://" in target or (target == "*" and self.method == "OPTIONS"):
            try:
                scheme, authority, path, self.query, _ = urlsplit(target)
            except ValueError:
                raise BadRequest("The request's URL is malformed.") from None
            if scheme:  # RFC 9112 has a URL's host take the place of the header.
                self.headers["host"] = authority.rpartition("@")[2]
        else:
            raise BadRequest("The request's target must be a path or a URL.")
        if "%" in path or not path.isascii():
            path = unquote_to_bytes(path.encode("latin-1")).decode(errors="replace")
        self.path = path or "/"


def read_fields(channel: Channel) -> Iterator[bytes]:
    """The lines of a header or trailer section, with the empty one that ends it."""
    for _ in range(MAX_FIELDS + 1):
        if (line := channel.read_line(MAX_FIELD)) is None:
            raise Error(f"A request header is longer than the limit of {MAX_FIELD} bytes.", 431)
        yield line
        if line == b"\r\n":
            return
    raise _too_many_fields()


def _read_request_line(channel: Channel) -> bytes:
    if (line := channel.read_line(MAX_REQUEST_LINE + 2)) is None:
        raise Error(f"The request line is longer than the limit of {MAX_REQUEST_LINE} bytes.", 414)
    return line


def _too_many_fields() -> Error:
    return Error(f"The request has more than the limit of {MAX_FIELDS} headers.", 431)
