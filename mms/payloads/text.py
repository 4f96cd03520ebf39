"""Bytes to text, however the file was saved."""

import codecs
from collections.abc import Iterator

from mms.core.errors import BadRequest, UnsupportedMediaType
from mms.payloads.media import MediaType

BLOCK_SIZE = 2**17  # characters: enough to hide the cost of a call, and few enough to stay in the cache

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# UTF-7 is refused too, because it decodes to lone surrogates, which cannot be encoded again.
_NOT_CHARSETS = {"idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined", "utf-7"}


def to_text(body: bytes, media: MediaType) -> str:
    encoding = _encoding(body, media.parameters.get("charset"))
    try:
        return body.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise BadRequest(
            f"Line {line} is not valid {error.encoding}. Save the file as UTF-8, "
            f"or name its encoding, as in Content-Type: {media.name}; charset=windows-1252"
        ) from None


def split_blocks(text: str, start: int = 0) -> Iterator[str]:
    """Whole lines, about `BLOCK_SIZE` characters at a time."""
    while start < len(text):
        end = line_end(text, start + BLOCK_SIZE)
        yield text[start:end]
        start = end


def line_end(text: str, position: int) -> int:
    """The position after the next LF, CRLF or CR, or else the end of the text."""
    # The searches are bounded, or a file with only one of the two would be scanned again for every line.
    for start in range(position, len(text), BLOCK_SIZE):
        feed = text.find("\n", start, start + BLOCK_SIZE)
        carriage_return = text.find("\r", start, start + BLOCK_SIZE if feed < 0 else feed)
        if carriage_return >= 0:
            return carriage_return + (2 if text.startswith("\r\n", carriage_return) else 1)
        if feed >= 0:
            return feed + 1
    return len(text)


def _encoding(body: bytes, charset: str | None) -> str:
    for mark, encoding in _MARKS.items():
        if body.startswith(mark):
            return encoding
    if charset:
        try:
            if codecs.lookup(charset).name not in _NOT_CHARSETS and "a".encode(charset):
                return charset
        except (LookupError, ValueError):
            pass
        raise UnsupportedMediaType(f"Unsupported Media Type: the charset {charset!r:.80} is unknown")
    if 0 in body[:2]:  # the upper half of an ASCII character
        return "utf-16-le" if body[0] else "utf-16-be"
    return "utf-8"
