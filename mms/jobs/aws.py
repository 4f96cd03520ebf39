"""Clients of S3 and SQS, from the usual AWS variables and files."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from mms.core.errors import Error


@functools.cache
def client(service: str, region: str | None = None) -> Any:
    try:
        import boto3
        from botocore.config import Config
    except ImportError:
        raise Error(f"{service.upper()} needs boto3: pip install 'mms-server[s3]'") from None
    config = Config(max_pool_connections=64, retries={"mode": "standard", "max_attempts": 5})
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
