"""Creates, locks and removes a server's folders."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from mms.core.errors import Error
from mms.ipc.paths import Paths
from mms.supervisor.resources import disk_reserve

_PREFIX = "mms-run-"
_LOCK = "server.lock"
_MAX_PARENT_BYTES = 60  # A Unix socket's whole path may have about 100 bytes.


@contextlib.contextmanager
def claim(state_dir: str | None) -> Iterator[Paths]:
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > _MAX_PARENT_BYTES:
        parent = "/tmp"
    _remove_abandoned(Path(parent))
    with contextlib.ExitStack() as stack:
        try:
            run = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            stack.callback(shutil.rmtree, run, ignore_errors=True)
            stack.enter_context(FileLock(run / _LOCK))
            paths = Paths(run, Path(state_dir) if state_dir else run)
            if state_dir:
                paths.state.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(paths.state / _LOCK, timeout=0))
                paths.state.chmod(0o700)
            shutil.rmtree(paths.work, ignore_errors=True)
            paths.work.mkdir()
        except Timeout:
            raise Error(f"the state folder {state_dir} is in use by another server") from None
        except OSError as error:
            raise Error(f"cannot use {state_dir or parent} as the state folder: {error.strerror}") from None
        stack.callback(shutil.rmtree, paths.work, ignore_errors=True)
        stack.callback(paths.instances.unlink, missing_ok=True)
        stack.callback((paths.state / disk_reserve.FILE_NAME).unlink, missing_ok=True)
        yield paths


def _remove_abandoned(parent: Path) -> None:
    """Remove the folders of servers that were killed together with their janitor."""
    for marker in parent.glob(f"{_PREFIX}*/generation"):  # This is written only once the lock is held.
        with contextlib.suppress(OSError):
            if marker.parent.lstat().st_uid == os.getuid():
                with FileLock(marker.parent / _LOCK, timeout=0):
                    shutil.rmtree(marker.parent)
