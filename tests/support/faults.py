"""A model that does what each request says, and traffic to run meanwhile."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.handlers import PRELUDE
from tests.support.packing import with_script
from tests.support.system import wait_for

OBEDIENT = (
    PRELUDE
    + """
    def handler(data, context):
        return str(eval(data.read())), "text/plain"
"""
)


@pytest.fixture
def obedient(models, tmp_path):
    """A model that evaluates its request's body."""
    return with_script(models / "half", tmp_path / "obedient", OBEDIENT)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as executor:
        yield executor


@pytest.fixture
def gate(tmp_path, pool):
    """`gate.hold(server)` leaves a request running in the obedient model, until `gate.open()`."""

    class Gate:
        code = f"hold({str(tmp_path)!r})"

        def hold(self, server, name="m", code=None):
            running = pool.submit(server.invoke, name, data=code or self.code)
            wait_for((tmp_path / "held").exists, "the request to start")
            return running

        def open(self):
            (tmp_path / "go").touch()

    yield (gate := Gate())
    gate.open()


@contextlib.contextmanager
def traffic(ask, clients=4):
    """Calls `ask` over and over. Yields the list of its results, and raises on leaving if any call did."""
    results, done = [], threading.Event()

    def loop():
        while not done.is_set() and len(results) < 100_000:
            results.append(ask())

    with ThreadPoolExecutor(clients) as executor:
        loops = [executor.submit(loop) for _ in range(clients)]
        try:
            wait_for(lambda: results or any(each.done() for each in loops), "traffic to start")
            yield results
        finally:
            done.set()
            for each in loops:
                each.result()


def wait_for_more(results, count=20):
    target = len(results) + count
    wait_for(lambda: len(results) >= target, "more replies", timeout=30)
