"""Turns bytes into text, for every body and every file that a user writes."""

import codecs
import functools
import re
from collections.abc import Iterable, Iterator

import webencodings

from mms.core.errors import BadRequest, UnsupportedMediaType

# UTF-7 is refused too, because it decodes to lone surrogates, which cannot be encoded again.
_NOT_CHARSETS = {"idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined", "utf-7"}
_JOINED_MARK = "\ufeff"  # Files that were joined with `cat` have byte order marks past the first line.
_UNDECODED = re.compile(r"[\udc80-\udcff]")


def decode_text(data: bytes, subject: str, charset: str | None = None, *, has_comments: bool = False) -> str:
    """A byte order mark wins over `charset`, whose default is UTF-8. The error starts with `subject`.

    A comment may hold any bytes. So with `has_comments` undecodable ones stay as surrogate escapes, and the
    caller gives all that is not a comment to `require_decoded`.
    """
    errors = "surrogateescape" if has_comments else "strict"
    try:
        return str(webencodings.decode(data, _encoding(charset or "utf-8"), errors)[0])
    except UnicodeDecodeError as error:
        raise _undecodable(error, subject, charset) from None


def is_decoded(text: str) -> bool:
    return not _UNDECODED.search(text)


def require_decoded(part: str, whole: str, subject: str) -> None:
    """Raises BadRequest if a part of a text from `decode_text` holds bytes that it could not decode."""
    if not is_decoded(part) and (first := _UNDECODED.search(whole)):
        raise _not_valid(subject, "UTF-8", whole.count("\n", 0, first.start()) + 1)


def decode_lines(blocks: Iterable[bytes], subject: str, max_length: int) -> Iterator[str]:
    """As `decode_text`, for a file too large to hold. A line over `max_length` may come in pieces."""
    unfinished, count = "", 0
    try:
        for text in webencodings.iter_decode(blocks, "utf-8", "strict")[0]:
            first, *others = text.split("\n")
            unfinished += first
            if others or len(unfinished) > max_length:
                lines = [unfinished, *others]
                unfinished = lines.pop() if others else ""
                count += len(others)
                for line in lines:
                    yield line.removeprefix(_JOINED_MARK)
    except UnicodeDecodeError as error:
        raise _undecodable(error, subject, None, count) from None
    yield unfinished.removeprefix(_JOINED_MARK)


def _undecodable(
    error: UnicodeDecodeError, subject: str, charset: str | None, lines_before: int = 0
) -> BadRequest:
    line = lines_before + error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
    name = charset if error.encoding == "charmap" else error.encoding.upper()
    return _not_valid(subject, name, line)


def _not_valid(subject: str, encoding: str | None, line: int) -> BadRequest:
    return BadRequest(f"{subject} is not valid {encoding}, in line {line}. Save it as UTF-8")


@functools.lru_cache(maxsize=64)
def is_charset(label: str) -> bool:
    try:
        return codecs.lookup(label).name not in _NOT_CHARSETS and bool("a".encode(label))
    except (LookupError, ValueError):
        return False


@functools.lru_cache(maxsize=64)
def _encoding(charset: str) -> webencodings.Encoding:
    """Clients name charsets as Python does, such as `latin-1`, which the web's list of labels lacks."""
    if not is_charset(charset):
        raise UnsupportedMediaType(f"Unsupported Media Type: the charset {charset!r:.80} is unknown")
    # Libraries send UTF-8 under their default label of ASCII, which is a part of it.
    codec = codecs.lookup("utf-8" if codecs.lookup(charset).name == "ascii" else charset)
    return webencodings.Encoding(codec.name, codec)
