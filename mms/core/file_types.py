"""The content type that a file's name implies."""

import mimetypes
from pathlib import PurePath

DATA_TYPES = {
    ".csv": "text/csv",
    ".jsonl": "application/jsonlines",
    ".npy": "application/x-npy",
    ".npz": "application/x-npz",
}


def content_type_of(file: PurePath) -> str | None:
    guessed, compression = mimetypes.guess_type(file.name)
    return DATA_TYPES.get(file.suffix.lower()) or (None if compression else guessed)
