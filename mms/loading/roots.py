"""Where models may be loaded from. Loading a model runs its code."""

import os
from collections.abc import Iterable
from pathlib import Path

from mms.core.errors import BadRequest, Forbidden, TooLarge, shortened
from mms.settings.server import Settings

_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 3800  # Linux takes 4,096, and a model's files lie below its path.


class Roots:
    def __init__(self, settings: Settings, own: Iterable[Path]) -> None:
        """`own` are the server's folders, into which it unpacks what it has already allowed."""
        self._given = [os.path.realpath(each) for each in settings.model_root or (os.getcwd(), "/opt/ml")]
        if settings.store and "://" not in settings.store:
            self._given.append(os.path.realpath(settings.store))
        self._own = [os.path.realpath(each) for each in own]

    def require(self, path: str | Path, own_too: bool = False) -> None:
        names = os.fsencode(path).split(b"/")
        if max(map(len, names)) > _MAX_NAME_BYTES or len(b"/".join(names)) > _MAX_PATH_BYTES:
            raise BadRequest(f"The path {shortened(str(path), 200)} is longer than a file system allows.")
        resolved = Path(os.path.realpath(path))
        if not any(map(resolved.is_relative_to, self._given + (self._own if own_too else []))):
            raise Forbidden(
                f"{path} is outside the folders that models are loaded from ({', '.join(self._given)}),"
                " or links out of them. Start the server with --model-root DIR to allow another."
            )

    def require_contents(self, folder: Path, max_entries: int = 1_000_000) -> None:
        """Refuse a model whose links lead out, or that has too many entries to tell."""
        waiting, seen, count = [str(folder)], set(), 0
        while waiting:
            try:
                entries = list(os.scandir(waiting.pop()))
            except OSError:
                continue
            if (count := count + len(entries)) > max_entries:
                raise TooLarge(
                    f"{folder} holds more than {max_entries:,} files and folders, the limit for a model."
                )
            for entry in entries:
                # These are never loaded, and a .venv links to its interpreter.
                if entry.name.startswith("."):
                    continue
                if entry.is_symlink():
                    self.require(entry.path, own_too=True)
                    if (target := os.path.realpath(entry.path)) in seen:
                        continue
                    seen.add(target)
                if entry.is_dir(follow_symlinks=False) or (entry.is_symlink() and os.path.isdir(entry.path)):
                    waiting.append(entry.path)
