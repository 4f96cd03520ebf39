"""Clients of S3 and SQS. boto3 finds the credentials, and reads AWS_ENDPOINT_URL."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from mms.core.errors import Error

_LOCK = threading.Lock()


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
def failing_as(action: str) -> Iterator[None]:
    """Turns the failures of a disk or of AWS into an Error that says what could not be done."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, OSError) and not type(error).__module__.startswith(("botocore", "urllib3")):
            raise
        raise Error(f"cannot {action}: {getattr(error, 'strerror', None) or error}") from None
