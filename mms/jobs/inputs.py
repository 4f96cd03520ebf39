"""Turns a job's input into batches, one item at a time."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from json import JSONDecodeError

from mms.core.errors import BadRequest
from mms.core.text import decode_lines
from mms.jobs.files import Files
from mms.jobs.spec import Batch, Source

BadLine = Callable[[str], str]  # It takes the cause, and raises or gives the item for that line.


def refuse_line(cause: str) -> str:
    raise BadRequest(cause) from None


def matching_files(source: Source, files: Files) -> Iterator[str]:
    """Globs apply to whole paths. Raises Error if nothing matches, which is a mistake more often than not."""
    is_empty = True
    for file in itertools.chain.from_iterable(map(files.find, source.paths)):
        included = not source.includes or any(fnmatchcase(file, each) for each in source.includes)
        if included and not any(fnmatchcase(file, each) for each in source.excludes):
            is_empty = False
            yield file
    if is_empty:
        raise BadRequest(f"no file under {', '.join(source.paths)} matches")


def are_csv(source: Source, paths: Iterable[str]) -> bool:
    if source.format:
        return source.format == "csv"
    examples = {path.lower().endswith((".csv", ".tsv")): path for path in paths}
    if len(examples) > 1:
        raise BadRequest(f"{examples[True]} is CSV and {examples[False]} is not; set includes, or format")
    return True in examples


def json_lines(
    path: str, blocks: Iterable[bytes], max_bytes: int, bad_line: BadLine = refuse_line
) -> Iterator[str]:
    """Each line as it was written, so that no number is rounded on the way."""
    for number, line in enumerate(decode_lines(blocks, path, max_bytes), 1):
        if len(line.encode()) > max_bytes:  # The rest of it would be taken for another line.
            raise BadRequest(f"{path}, line {number}, is not JSON: it is longer than {max_bytes} bytes")
        try:
            if item := line.strip():
                json.loads(item)
                yield item
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg} at column {error.colno}" if isinstance(error, JSONDecodeError) else error
            yield bad_line(f"{path}, line {number}, is not JSON: {cause}")


def batches(items: Iterable[str], size: int, max_bytes: int) -> Iterator[Batch]:
    """Raises Error as soon as a batch passes `max_bytes`."""
    held: list[str] = []
    number, length = 1, 1
    for item in items:
        held.append(item)
        if (length := length + len(item.encode()) + 1) > max_bytes:
            raise BadRequest(f"batch {number} is larger than {max_bytes} bytes; lower batch_size")
        if len(held) == size:
            yield Batch(number, f"[{','.join(held)}]")
            held, number, length = [], number + 1, 1
    if held:
        yield Batch(number, f"[{','.join(held)}]")
