"""Fetches the universal script, which serves every model that has none of its own, from S3."""

import sys
import threading
from pathlib import Path

from mms import sources
from mms.core.errors import Error


def fetch_script(bucket: str, prefix: str, destination: Path) -> Path:
    """Block until everything under a prefix is in `destination`, and return that. Raises Error."""
    url = f"s3://{bucket}/{prefix}".rstrip("/") + "/"
    try:
        if not (snapshot := sources.snapshot(url)):
            raise Error(f"there are no files under {url}")
        return sources.download(
            snapshot, destination, cancelled=threading.Event(), report=lambda _: None, max_bytes=sys.maxsize
        )
    except (Error, OSError) as error:
        raise Error(f"the universal script cannot be fetched: {error}") from error
