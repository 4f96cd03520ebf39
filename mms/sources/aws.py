"""Clients of S3 and SQS. boto3 finds the credentials, and reads AWS_ENDPOINT_URL."""

import contextlib
import errno
import functools
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

from mms.core.errors import Error, Unavailable

_LOCK = threading.Lock()
# AWS gives these a status below 500, though they pass.
_PASSING_CODES = re.compile(r"Throttl|SlowDown|RequestTimeout|OverLimit|QueueDeletedRecently|ExpiredToken")


def client(service: str, region: str | None = None, *, attempts: int = 6, **timeouts: float) -> Any:
    """`timeouts` are botocore's `connect_timeout` and `read_timeout`."""
    with _LOCK:
        return _client(os.getpid(), os.environ.get("AWS_ENDPOINT_URL"), service, region, attempts, **timeouts)


@functools.lru_cache(16)
def _client(
    pid: int, endpoint: str | None, service: str, region: str | None, attempts: int, **timeouts: float
) -> Any:
    """A client is slow to make, and a fork must not share its connections, so each process keeps its own."""
    try:
        import boto3
        from botocore.config import Config
    except ImportError:
        raise Error(f"{service.upper()} needs boto3: pip install 'mms-server[s3]'") from None
    retries = {"mode": "standard", "total_max_attempts": attempts}
    config = Config(max_pool_connections=64, retries=retries, **timeouts)
    return boto3.Session().client(service, region_name=region, config=config)


@contextlib.contextmanager
def failing_as(action: str, status: int = 500) -> Iterator[None]:
    """Turns the failures of a disk or of AWS into an Error that says what could not be done.

    Its status is 507 for a full disk, 503 for what else may pass, and `status` for the rest.
    """
    try:
        yield
    except Exception as error:
        if not isinstance(error, OSError) and not type(error).__module__.startswith(("botocore", "urllib3")):
            raise
        message = f"cannot {action:.1000}: {getattr(error, 'strerror', None) or error}"
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise Error(message, 507) from None
        raise (Unavailable(message) if _may_pass(error) else Error(message, status)) from None


def _may_pass(error: Exception) -> bool:
    if not type(error).__module__.startswith("botocore"):
        return not isinstance(error, OSError) or isinstance(error, ConnectionError | TimeoutError)
    from botocore import exceptions

    if isinstance(error, exceptions.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        code = error.response.get("Error", {}).get("Code") or ""
        return status >= 500 or status == 429 or bool(_PASSING_CODES.search(code))
    broken = exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError
    return isinstance(error, (*broken, exceptions.CredentialRetrievalError))
