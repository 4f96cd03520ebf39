"""Every response has an id: the caller's own, or a new one."""

import functools
import itertools
import os
import re
from collections.abc import Iterator

HEADER = "x-request-id"

_ACCEPTABLE = re.compile(r"[\x21-\x7e]{1,200}")


def assign(headers: dict[str, str]) -> str:
    """Return the request's id, which is then also in its headers."""
    if not _ACCEPTABLE.fullmatch(request_id := headers.get(HEADER, "")):
        headers[HEADER] = request_id = next(_source())
    return request_id


@functools.cache
def _source() -> Iterator[str]:
    """It is made on first use, which is after gunicorn has forked."""
    return map(f"{os.urandom(8).hex()}-%x".__mod__, itertools.count(1))
