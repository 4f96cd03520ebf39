"""A body's text, and its lines in blocks."""

from collections.abc import Iterator

from mms.core.errors import BadRequest
from mms.core.text import decode_text, is_charset
from mms.payloads.media import MediaType

BLOCK_SIZE = 2**17  # This many characters hide the cost of a call, and still fit in the CPU's cache.


def to_text(body: bytes, media: MediaType, subject: str = "The request body", any_label: bool = False) -> str:
    """With `any_label`, a charset that names no known encoding, such as `utf8mb4`, counts as none."""
    charset = media.parameters.get("charset")
    try:
        return decode_text(body, subject, None if any_label and not is_charset(charset or "") else charset)
    except BadRequest as error:
        hint = f"or name its encoding, as in Content-Type: {media.name}; charset=windows-1252"
        raise BadRequest(f"{error}, {hint}") from None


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
