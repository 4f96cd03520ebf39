"""Sends a request, once or with wrk, and checks the replies."""

import json
import secrets
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import requests
from numpy.typing import ArrayLike

from benchmarks.workspace import PACKAGE, Failure

TIMEOUT_S = 120


def call(method: str, url: str, **options: Any) -> bytes:
    """The body of a reply with status 200. Raises Failure."""
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        try:
            reply = session.request(method, url, timeout=TIMEOUT_S, **options)
        except requests.RequestException as error:
            raise Failure(f"{method} {url}: {error}") from None
    if reply.status_code != 200:
        raise Failure(f"{method} {url}: status {reply.status_code}: {reply.text[:200]}")
    return reply.content


def matches(values: ArrayLike, expected: ArrayLike) -> bool:
    """The tolerance allows for the order of float32 sums, which batching changes."""
    got, wanted = np.asarray(values, dtype=float), np.asarray(expected, dtype=float)
    return got.shape == wanted.shape and np.allclose(got, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())


@dataclass(frozen=True)
class Round:
    rate: float
    p50_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Traffic:
    url: str
    paths: tuple[str, ...]  # called in turn
    body: bytes
    expected: ArrayLike
    content_type: str = "application/json"
    values_of: Callable[[Any], ArrayLike] = lambda reply: reply["predictions"]
    keep_alive: bool = True  # without it, `run` makes a new connection for each request
    headers: tuple[tuple[str, str], ...] = ()
    parse: Callable[[bytes], Any] = json.loads

    def once(self) -> None:
        for path in self.paths:
            trace = secrets.token_hex(16)
            headers = {
                "Content-Type": self.content_type,
                "X-Request-Id": trace,
                "traceparent": f"00-{trace}-{trace[16:]}-01",
                **dict(self.headers),
            }
            self._check(call("POST", self.url + path, data=self.body, headers=headers))

    def run(self, connections: int, seconds: int) -> Round:
        """Raises Failure on a broken connection, a status other than 200 or a wrong reply."""
        with tempfile.TemporaryDirectory() as folder:
            body, replies = Path(folder, "body"), Path(folder, "replies")
            body.write_bytes(self.body)
            flags = ["-t1", f"-c{connections}", f"-d{seconds}s", f"--timeout={TIMEOUT_S}s"]
            script = ["-s", str(PACKAGE / "traffic.lua"), self.url, "--", str(body), self.content_type]
            connection = "keep-alive" if self.keep_alive else "close"
            lines = "".join(f"{name}: {value}\r\n" for name, value in self.headers)
            wrk = subprocess.run(
                ["wrk", *flags, *script, connection, str(replies), lines, *self.paths],
                capture_output=True,
                text=True,
                timeout=seconds + TIMEOUT_S,
            )
            if wrk.returncode or wrk.stderr:
                raise Failure(f"wrk failed: {wrk.stderr.strip()}")
            totals = json.loads(wrk.stdout.splitlines()[-1])
            if totals["refused"] or totals["broken"] or not totals["requests"]:
                raise Failure(
                    "{requests} replies, {refused} not 200, {broken} socket errors".format_map(totals)
                )
            for reply in _read_replies(replies):
                self._check(reply)
        return Round(totals["requests"] / totals["us"] * 1e6, totals["p50_us"] / 1e3, totals["p99_us"] / 1e3)

    def _check(self, reply: bytes) -> None:
        try:
            right = matches(self.values_of(self.parse(reply)), self.expected)
        except (ValueError, LookupError, TypeError):
            right = False
        if not right:
            raise Failure(f"wrong reply: {reply[:200]!r}")


def _read_replies(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        while size := stream.readline():
            yield stream.read(int(size))
