"""Reads just enough of pip's requirements files to know which local files an install depends on."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from mms.core.text import decode_text, is_decoded, require_decoded

_COMMENT = re.compile(r"(^|\s)#.*")
_OPTION = re.compile(
    r"(?:^|\s)(-[rcf]|--requirement|--constraint|--find-links)[\s=]*(\"[^\"]*\"|'[^']*'|\S+)"
)
_EDITABLE = re.compile(r"^[ \t]*(-e|--editable)[ \t=]*", re.MULTILINE)
# A path may be followed by extras, a marker, a fragment or options such as --hash.
_AFTER_PATH = re.compile(r"(\[[^\]]*\])?\s*([;#].*|\s--.*)?$")
_ARCHIVES = (".whl", ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


@dataclass
class Requirements:
    code: Path
    given: list[Path]
    texts: dict[Path, str] = field(default_factory=dict)  # This has the included files too.
    local_files: list[Path] = field(default_factory=list)
    builds_in_place: bool = False  # pip would write into the code folder, or leave links to it.

    @property
    def has_undecoded_comments(self) -> bool:
        """pip cannot read such a file."""
        return not all(map(is_decoded, self.texts.values()))

    def digest(self) -> str:
        """A hash that depends on the content, and not on where the code folder is."""
        whole = hashlib.sha256()
        for path, text in self.texts.items():
            whole.update(ascii((os.path.relpath(path, self.code), os.path.expandvars(text))).encode())
        for path in self.local_files:
            with path.open("rb") as file:
                whole.update(os.fsencode(os.path.relpath(path, self.code)))
                whole.update(hashlib.file_digest(file, "sha256").digest())
        return whole.hexdigest()

    def _add_file(self, path: Path) -> None:
        if path in self.texts:
            return
        subject = os.path.relpath(path, self.code)
        text = decode_text(path.read_bytes(), subject, has_comments=True)
        require_decoded(_COMMENT.sub("", text), text, subject)
        self.texts[path] = text = text.replace("\r\n", "\n")
        self.builds_in_place |= bool(_EDITABLE.search(text))
        for line in _logical_lines(without_editables(text)):
            if not line.startswith("-"):
                self._add_requirement(line)
                continue
            for option, value in _OPTION.findall(line):
                value = _as_path(value.strip("\"'"))
                beside = Path(os.path.normpath(path.parent / value))
                if option in ("-f", "--find-links"):
                    self._add_links(beside if os.path.exists(beside) else self.code / value)
                elif os.path.isfile(beside):  # pip reports a missing one.
                    self._add_file(beside)

    def _add_links(self, place: Path) -> None:
        if os.path.isdir(place):
            self._add_local(each for each in place.iterdir() if each.name.endswith(_ARCHIVES))
        else:
            self._add_local([place])

    def _add_requirement(self, line: str) -> None:
        target = re.sub(r"^[\w.\-\[\], ]+@\s*", "", line)
        name = _as_path(_AFTER_PATH.sub("", target, count=1))
        path = self.code / name
        if name.endswith(_ARCHIVES):
            self._add_local([path])
        elif ("/" in name or name.startswith(".") or target.startswith("file:")) and os.path.isdir(path):
            self.builds_in_place = True
            self._add_local(each for each in path.rglob("*") if "__pycache__" not in each.parts)

    def _add_local(self, paths: Iterable[Path]) -> None:
        self.local_files += sorted(filter(os.path.isfile, paths))


def find_requirements(code: Path, instead: Path | None = None) -> Requirements | None:
    """`instead` is a file under `code` that stands in for its requirements.txt."""
    files = (instead or code / "requirements.txt", code / "lib/requirements.txt")
    given = [path for path in dict.fromkeys(files) if path.is_file()]
    found = Requirements(code, given)
    for path in given:
        found._add_file(path)
    return found if any(line for text in found.texts.values() for line in _logical_lines(text)) else None


def without_editables(text: str) -> str:
    return _EDITABLE.sub("", text)


def _logical_lines(text: str) -> Iterator[str]:
    lines = (_COMMENT.sub("", line) for line in text.splitlines())
    for line in "\n".join(lines).replace("\\\n", "").splitlines():
        if line.strip():
            yield os.path.expandvars(line.strip())


def _as_path(value: str) -> str:
    return unquote(re.sub(r"^file:(//)?", "", value)) if value.startswith("file:") else value
