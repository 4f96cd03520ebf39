"""Compares what a server does now with what the release did, or records it."""

import io
import json
import os
import re
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).with_name("recorded")
IS_RECORDING = os.environ.get("RECORD") == "1"

# These keys' values differ from run to run, so only their types are kept.
_VARYING = {
    *("id", "pid", "startTime", "restPort", "grpcPort", "memoryUsage", "seq", "time", "next"),
    *("created_time", "start_time", "end_time", "avg_time_per_batch", "seconds"),
}
_MASKS = (
    (r"/[^\s\"']*/released\d+\b", "<folder>"),
    (r" Loaded models with a similar name: .*", ""),  # The release's text comes before this.
    (r"(loaded from \()[^)]*", r"\1<roots>"),
    (r"(port |127\.0\.0\.1:|localhost:)\d+", r"\1<port>"),
    (r"(?<!\.)\b[0-9a-f]{16}\b", "<job>"),
    # Without the prefix that names its runtime, a model's replies can be compared across runtimes.
    (r"\b(tf|onnx)-(?!serving)", ""),
)
# An error that lists what is allowed may list more in a later release.
_CHOICES = re.compile(r"(.*?(?: are| can:|one of|it has) )([\w./*+-]+(?:, [\w./*+-]+)+)(.*)", re.DOTALL)


def masked(value, key=None):
    """The JSON value without its ports, ids, times and paths."""
    if isinstance(value, dict):
        return {name: masked(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [masked(each) for each in value]
    if key in _VARYING and value is not None:
        return "<text>" if isinstance(value, str) else "<number>"
    if isinstance(value, str):
        for pattern, replacement in _MASKS:
            value = re.sub(pattern, replacement, value)
    return value


def summary(reply):
    """An HTTP reply as [status, content type, body]."""
    content_type = reply.headers.get("Content-Type")
    return [reply.status_code, content_type, masked(_body(reply.content, content_type or ""))]


def _body(content, content_type):
    if content.startswith(b"\x93NUMPY"):
        return {"<npy>": _array(np.load(io.BytesIO(content)))}
    if content.startswith(b"PK\3\4"):
        return {"<npz>": {name: _array(each) for name, each in np.load(io.BytesIO(content)).items()}}
    text = content.decode(errors="backslashreplace")
    if text and "json" in content_type:
        try:
            return json.loads(text, parse_constant=lambda name: f"<{name}>")
        except ValueError:
            return {"<not JSON>": text}
    return text


def _array(array):
    return f"{array.dtype.str} {array.shape} {array.tolist()}"


def holds(then, now, exact=False):
    """Whether `now` keeps all of `then`. Unless `exact`, objects may gain keys, and errors choices."""
    if type(then) is not type(now):
        return False
    if isinstance(then, dict):
        has_keys = then.keys() == now.keys() if exact else then.keys() <= now.keys()
        return has_keys and all(holds(each, now[key], exact) for key, each in then.items())
    if isinstance(then, list):
        return len(then) == len(now) and all(holds(*pair, exact) for pair in zip(then, now, strict=True))
    if isinstance(then, str) and not exact and (old := _CHOICES.match(then)) and (new := _CHOICES.match(now)):
        return old.group(1, 3) == new.group(1, 3) and set(old[2].split(", ")) <= set(new[2].split(", "))
    return then == now


def read(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def write(name, entries):
    lines = (f"{json.dumps(key)}: {json.dumps(each, ensure_ascii=False)}" for key, each in entries.items())
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def check_offered(name, offered):
    """Everything that the release offered is still offered, and there may be more."""
    assert offered
    if IS_RECORDING:
        write(name, offered)
    _compare(name, read(name), offered, lambda _: False)


def check_replies(name, replies, *, like=None, exact=False):
    """Each case gets the release's reply. With `exact`, a reply of 200 may not even gain a key.

    With `like`, the file holds only the replies that differ from those in that other file.
    """
    inherited = {case: each for case, each in read(like).items() if case in replies} if like else {}
    if IS_RECORDING:
        write(
            name, {case: each for case, each in replies.items() if not holds(inherited.get(case), each, True)}
        )
    recorded = inherited | read(name)
    assert not replies.keys() - recorded.keys(), "record the new cases from the release; see README.md"
    _compare(name, recorded, replies, lambda reply: exact and reply[0] == 200)


def _compare(name, recorded, found, is_exact):
    changes = [
        f"{case}\n  released: {json.dumps(then)}\n  now:      {json.dumps(found.get(case, '<missing>'))}"
        for case, then in recorded.items()
        if case not in found or not holds(then, found[case], is_exact(then))
    ]
    if changes:
        raise AssertionError("\n".join([f"{len(changes)} of recorded/{name}.json changed:", *changes]))
