"""The trivial handler, after a wait that stands for a real model's work."""

import time
from typing import Any

import handler  # type: ignore[import-not-found]

WORK_S = 0.04


def handle(data: list[dict[str, Any]] | None, context: Any) -> Any:
    time.sleep(WORK_S)
    return handler.handle(data, context)
