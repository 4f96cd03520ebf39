"""Where models come from: folders, S3, GCS and HTTP. Everything here blocks, and is thread-safe."""

from mms.sources.listing import entries, entry, snapshot
from mms.sources.snapshots import Snapshot
from mms.sources.transfer import download
from mms.sources.urls import is_remote, is_within

__all__ = ["Snapshot", "download", "entries", "entry", "is_remote", "is_within", "snapshot"]
