"""Fetches the scripts that serve every model that has none of its own."""

import shutil
import sys
import threading
from pathlib import Path

from mms import sources
from mms.core.errors import Error
from mms.core.units import MIB
from mms.loading import archives
from mms.settings.server import Settings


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


class SubmittedCode:
    """The SageMaker SDK sets its variable for models of every kind, so it is fetched only when needed."""

    def __init__(self, settings: Settings, work: Path) -> None:
        self._settings, self._work = settings, work
        self._lock = threading.Lock()
        self.found: Path | None = None

    def folder(self) -> Path | None:
        """This blocks. A local path that does not exist is no error. Raises Error."""
        with self._lock:
            if not self.found and (url := self._settings.submit_directory):
                try:
                    self.found = self._fetch(url)
                except (Error, OSError) as error:
                    shutil.rmtree(self._work, ignore_errors=True)
                    raise Error(f"the --submit-directory cannot be fetched: {error}") from None
            return self.found

    def _fetch(self, url: str) -> Path | None:
        path, limit = Path(url.removeprefix("file://")).absolute(), int(self._settings.max_archive_mb * MIB)
        self._work.mkdir(exist_ok=True)
        if sources.is_remote(url):
            if not (snapshot := sources.snapshot(url)):
                raise Error("nothing is there")
            path = sources.download(
                snapshot,
                self._work / "fetched",
                cancelled=threading.Event(),
                report=lambda _: None,
                max_bytes=limit,
            )
        if not path.is_file():
            return path if path.is_dir() else None
        entries = self._settings.max_archive_entries
        folder = self._work / "code"
        archives.unpack(path, folder, max_bytes=limit, max_entries=entries, cancelled=threading.Event())
        return folder
