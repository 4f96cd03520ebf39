"""The bound on all the bodies that a worker holds."""

import contextlib
import gzip
import random

import gevent
import pytest

from mms.core.errors import Unavailable
from mms.frontend.http.budget import BodyBudget
from tests.frontend.conftest import Client, post
from tests.support.server import error_of
from tests.support.system import wait_for

MIB = 2**20


@pytest.mark.parametrize("seed", range(20))
def test_every_body_gets_through_and_all_but_one_fit_the_limit(seed):
    rng, budget, held = random.Random(seed), BodyBudget(1000, timeout_s=30), {}

    def hold(number, owner, size):
        reservation = budget.open(owner)
        for step in (size // 4 + 1, size // 2 + 1, size):
            budget.resize(reservation, step)
            held[number] = step
            assert sum(held.values()) - max(held.values()) <= 1000
            for _ in range(rng.randrange(4)):
                gevent.sleep(0)
        del held[number]
        budget.resize(reservation, 0)

    bodies = [gevent.spawn(hold, each, rng.choice("abc"), rng.randint(2, 1500)) for each in range(40)]
    gevent.joinall(bodies, raise_error=True)


@pytest.mark.parametrize("seed", range(20))
def test_bodies_of_known_length_get_through_beside_a_stalled_one(seed):
    rng, budget = random.Random(seed), BodyBudget(1000, timeout_s=5)
    budget.resize(budget.open("m"), 5000)

    def hold(size):
        reservation = budget.open("m", expected=size)
        for step in (size // 4, size // 2, size):
            budget.resize(reservation, step)
            for _ in range(rng.randrange(1, 4)):
                gevent.sleep(0)
        budget.resize(reservation, 0)

    assert (
        len(gevent.joinall([gevent.spawn(hold, rng.randint(4, 700)) for _ in range(20)], raise_error=True))
        == 20
    )


def test_waiting_bodies_are_let_in_oldest_first():
    budget, order = BodyBudget(100, timeout_s=30), []
    budget.resize(outside := budget.open("m"), 500)
    budget.resize(inside := budget.open("m"), 70)

    def hold(size):
        budget.resize(reservation := budget.open("m"), size)
        order.append(size)
        budget.resize(reservation, 0)

    waiting = [gevent.spawn(hold, size) for size in (60, 1)]
    gevent.sleep(0)
    assert order == []
    budget.resize(inside, 0)
    budget.resize(outside, 0)
    gevent.joinall(waiting, raise_error=True)
    assert order == [60, 1]


def test_a_body_that_waits_too_long_is_refused_and_blocks_nobody():
    budget = BodyBudget(100, timeout_s=0.01)
    budget.resize(budget.open("m"), 500)
    with pytest.raises(Unavailable, match="--max-buffered-mb"):
        budget.resize(budget.open("m"), 500)
    budget.resize(reservation := budget.open("m"), 50)
    assert reservation.size == 50


@pytest.fixture
def start(start_server, evaluating):
    def start(*flags):
        server = start_server("--multi-model", "--http-workers", 1, "--max-buffered-mb", 32, *flags)
        for name in ("m", "other"):
            server.load(name, evaluating, threads=1, timeout=90)
        return server

    return start


def inflating(server, size, name="m"):
    body = gzip.compress(b"1" + b" " * size, 1)
    return server.invoke(name, data=body, headers={"Content-Encoding": "gzip"})


def peak_bytes(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024


def test_inflated_bodies_wait_their_turn_and_leave_room_for_other_models(start, gate, pool):
    server = start()
    worker = max(server.descendants("mms-http"), key=lambda each: len(each.parents()))
    before = peak_bytes(worker)
    gate.hold(server)
    waiting = [pool.submit(inflating, server, 20 * MIB) for _ in range(14)]
    wait_for(lambda: server.in_flight("m") > 1, "a large request to be queued")
    assert inflating(server, MIB, "other").text == "1"
    gate.open()
    assert [each.result().text for each in waiting] == ["1"] * 14
    assert peak_bytes(worker) - before < 140 * MIB  # The bodies add up to 280 MiB.


def test_a_caller_that_cannot_get_room_is_told_why(start, gate, pool):
    server = start("--timeout", 1)
    gate.hold(server)
    first = pool.submit(inflating, server, 40 * MIB)
    wait_for(lambda: server.in_flight("m") == 2, "the large request to be queued")
    refused = inflating(server, 40 * MIB)
    assert "--max-buffered-mb" in error_of(refused, 503)
    assert refused.headers["Retry-After"] == "1"
    gate.open()
    assert first.result().text == "1"


def test_announcing_a_length_takes_no_room(start):
    server = start("--timeout", 1)
    head = post("/models/m/invoke", f"Content-Length: {90 * MIB}")
    with contextlib.ExitStack() as stack:
        for _ in range(5):
            stack.enter_context(contextlib.closing(Client(server.port, head + b"1")))
        assert inflating(server, 40 * MIB).text == "1"
