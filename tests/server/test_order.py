"""First come, first served. The shared server has two front-end workers."""

import contextlib
import random

import pytest

from tests.frontend.conftest import Client, post
from tests.support.system import wait_for

CALLERS = 12


def send(client, code):
    client.send(post("/models/m/invoke", f"Content-Length: {len(code)}") + code.encode())


@pytest.fixture
def connect(server):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(Client(server.port)))


def queue_in_order(server, clients, padding=0):
    """Each caller waits until the one before it has been sent to the instance."""
    for place, client in enumerate(clients):
        send(client, "kept.append(0) or len(kept)" + " " * padding * (place % 2))
        wait_for(lambda place=place: server.in_flight("m") == place + 2, "the request to be queued")


@pytest.mark.parametrize("padding", [0, 50_000])
def test_requests_run_in_the_order_of_their_arrival(server, evaluating, gate, connect, padding):
    server.load("m", evaluating, threads=1)
    clients = [connect() for _ in range(CALLERS)]
    # Half the callers find a connection to the instance waiting, and the others need a new one.
    for client in clients[::2]:
        send(client, "time.sleep(0.01)")
    assert [client.response()[0] for client in clients[::2]] == [200] * (CALLERS // 2)
    random.Random(padding).shuffle(clients)
    running = gate.hold(server)
    queue_in_order(server, clients, padding)
    gate.open()
    assert running.result().text == "released"
    assert [int(client.response()[1]) for client in clients] == list(range(1, CALLERS + 1))


def test_a_caller_that_returns_goes_to_the_end_of_the_queue(server, evaluating, gate, connect):
    server.load("m", evaluating, threads=1)
    clients = [connect() for _ in range(4)]
    gate.hold(server)
    queue_in_order(server, clients)
    send(clients[0], "len(kept)")  # It is pipelined, so it arrives as soon as the first is answered.
    gate.open()
    assert [int(client.response()[1]) for client in (*clients, clients[0])] == [1, 2, 3, 4, 4]
