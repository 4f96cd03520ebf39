"""Repeats a sample request until a new instance is quick enough to take traffic."""

import math
import os
import time
from collections.abc import Callable
from pathlib import Path

from mms.core.errors import BadRequest, Error, Exhausted
from mms.core.file_types import content_type_of
from mms.instance import user_code
from mms.ipc.messages import JSON, Request, Response
from mms.ipc.plan import Plan


def warm_up(plan: Plan, answer: Callable[[Request], Response | Error]) -> None:
    """Raises Error if the sample never succeeds. An instance that only stays slow is used all the same."""
    settings = plan.settings
    if not settings.warmup_request:
        return
    body, guessed_type = _read_sample(settings.warmup_request, Path(plan.folder))
    headers = {"content-type": settings.warmup_content_type or guessed_type, "content-length": str(len(body))}
    best_ms, failure = math.inf, None
    for _ in range(settings.warmup_attempts):
        began = time.monotonic()
        try:
            _consume(answer(Request(body, dict(headers), deadline=began + settings.load_timeout)))
        except Exception as cause:
            failure = user_code.as_error(cause)
            continue
        best_ms = min(best_ms, (time.monotonic() - began) * 1000)
        if best_ms <= (settings.warmup_latency_ms or math.inf):
            return
    if failure and best_ms == math.inf:
        message = f"the warmup_request failed: {failure}"
        raise failure.reworded(message) if isinstance(failure, Exhausted) else Error(message)
    print(
        f"warm-up did not reach {settings.warmup_latency_ms:g} ms in {settings.warmup_attempts} attempts;"
        f" the best was {best_ms:.1f} ms"
    )


def _read_sample(sample: str, folder: Path) -> tuple[bytes, str]:
    if sample.lstrip()[:1] in ("{", "["):
        return sample.encode(), JSON
    file = Path(os.path.realpath(folder / sample))
    if not file.is_relative_to(folder.resolve()) or not os.path.isfile(file):
        raise BadRequest(f"warmup_request must be JSON or a file in the model's folder, not {sample!r:.80}")
    return file.read_bytes(), content_type_of(file) or "application/octet-stream"


def _consume(response: Response | Error) -> None:
    if isinstance(response, Error):
        raise response
    body = response.read()
    if response.status >= 400:
        raise Error(f"status {response.status}, {body[:200]!r}")
