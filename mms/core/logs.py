"""One log stream, on standard error."""

import contextlib
import json
import logging
import os
import re
import stat
import sys
from datetime import UTC, datetime

from mms.core.log_writer import LogWriter

OUTPUT = "mms.output"  # This logger gets what models print.
# An instance prints its supervisor's mark in an error line, before the request's id. It is random, so that
# no text that a handler prints can pass for it.
request_mark = f"\x1e{os.urandom(8).hex()}="

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")
_URL_USER = re.compile(r"(?<=://)[^/@\s]{1,2048}@")
# It also matches a URL without a query, so that no text is scanned twice.
_URL = re.compile(r"(://[^\s?]*)(\?[^\s'\"]+)?")


def redact(text: str) -> str:
    """The text without the passwords and signatures of its URLs."""
    if "://" not in text:
        return text
    return _URL.sub(lambda url: f"{url[1]}?***" if url[2] else url[1], _URL_USER.sub("***@", text))


def conceal(text: str, token: str | None) -> str:
    return redact(text).replace(token, "***") if token else redact(text)


class _Formatter(logging.Formatter):
    """Each record is one line with no secrets. Users' text cannot forge a line or drive a terminal."""

    def __init__(self, log_format: str, token: str | None) -> None:
        super().__init__()
        self._token, self._as_json = token, log_format == "json"

    def format(self, record: logging.LogRecord) -> str:
        trace = f"\n{self.formatException(record.exc_info)}" if record.exc_info else ""
        message = conceal(record.getMessage() + trace, self._token)
        model, request_id = getattr(record, "model", None), getattr(record, "request_id", None)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        if self._as_json:
            fields = {"time": time, "level": record.levelname, "model": model, "request_id": request_id}
            return json.dumps({key: value for key, value in fields.items() if value} | {"message": message})
        words = (
            time,
            record.levelname,
            model and f"[{model}]",
            message,
            request_id and f"(request {request_id})",
        )
        return printable(" ".join(filter(None, words)))


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def configure(level: str, log_format: str, token: str | None) -> None:
    handler = _handler()
    handler.setFormatter(_Formatter(log_format, token))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("mms").setLevel(level.upper())
    logging.getLogger(OUTPUT).setLevel(logging.INFO)


def _handler() -> logging.Handler:
    """A file takes each line at once. Anything else has a reader, who must not hold up the server."""
    with contextlib.suppress(OSError, AttributeError):
        if not stat.S_ISREG(os.fstat(descriptor := sys.stderr.fileno()).st_mode):
            return LogWriter(descriptor)
    return logging.StreamHandler()


def flush() -> None:
    """Give queued lines a moment to be written. A normal exit does this by itself."""
    for handler in logging.getLogger().handlers:
        if isinstance(handler, LogWriter):
            handler.flush()


def log_output(model: str, line: str) -> None:
    """Log a line that a model's process printed."""
    line, _, request_id = line.partition(request_mark)
    level = logging.ERROR if request_id else logging.INFO
    logging.getLogger(OUTPUT).log(level, "%s", line, extra={"model": model, "request_id": request_id})


def for_model(name: str) -> "logging.LoggerAdapter[logging.Logger]":
    return logging.LoggerAdapter(logging.getLogger("mms"), {"model": name})
