"""Each caller gets the reply to its own request, whatever a handler's forks do."""

import contextlib
import http.client

import psutil
import pytest

from tests.support.packing import with_script, write_files
from tests.support.server import error_of, is_alive
from tests.support.system import wait_for

FORKS = {
    "a failed exec": "os.fork() or os.execvp('no-such-tool', ['no-such-tool'])",
    "a child that returns": "os.fork()",
    "a fork in native code": "ctypes.PyDLL(None).fork()",
}
STREAM = """
    import os
    def handler(data, context):
        def chunks(body):
            yield body
            if body == b"fork":
                if child := os.fork():
                    os.waitpid(child, 0)
                else:
                    yield b" from the fork"
            yield b"!"
        return chunks(data.read()), "text/plain"
"""
# The handler writes a whole reply of its own, as a fork that got past every guard would.
STRAY_REPLY = """
    import sys
    def handle(data, context):
        if data and data[0]["body"] == b"stray":
            frame = sys._getframe()
            while "item" not in frame.f_locals:
                frame = frame.f_back
            item = frame.f_locals["item"]
            head = {"request_number": item.request_number, "reply": ("text/plain", 200, None)}
            item.channel.send(head, b"stray")
        return data and [bytes(data[0]["body"])]
"""


@pytest.fixture
def ask(server):
    """Asks on one connection, so that one front-end worker reuses its connection to the instance."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)

    def ask(body):
        connection.request("POST", "/models/m/invoke", body)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()

    yield ask
    connection.close()


def has_ended(child, may_hang):
    """A fork in native code hangs if another thread was waiting for the interpreter's lock at that moment."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return not is_alive(child) or (may_hang and child.status() == psutil.STATUS_SLEEPING)
    return True


@pytest.mark.parametrize("convention", ["evaluating", "obedient"])
def test_a_fork_never_replies(server, ask, convention, request):
    server.load("m", request.getfixturevalue(convention))
    for name, code in FORKS.items():
        status, pid = ask(code)
        assert status == 200, name
        child = psutil.Process(int(pid))
        wait_for(lambda child=child, code=code: has_ended(child, "ctypes" in code), f"the end of {name}")
        assert [ask(str(number)) for number in range(3)] == [(200, "0"), (200, "1"), (200, "2")], name


def test_a_fork_within_a_stream_adds_no_chunk(server, ask, models, tmp_path):
    server.load("m", with_script(models / "half", tmp_path / "m", STREAM))
    assert [ask(body)[1] for body in ("a", "fork", "b")] == ["a!", "fork!", "b!"]


def test_a_fork_during_loading_does_not_become_a_second_instance(server, ask, tmp_path):
    code = """
        import os
        if child := os.fork():
            os.waitpid(child, 0)
        handle = lambda data, context: data and [str(os.getpid())]
    """
    server.load("m", write_files(tmp_path, {"handler.py": code}))
    assert ask("") == (200, str(server.workers("m")[0]["pid"]))


def test_a_fork_that_lives_on_does_not_hide_the_death_of_its_instance(server, evaluating, gate):
    server.load("m", evaluating, timeout=20)
    running = gate.hold(server, code=f"(os.setsid(), {gate.code}) if os.fork() == 0 else time.sleep(20)")
    psutil.Process(server.workers("m")[0]["pid"]).kill()
    assert "SIGKILL" in error_of(running.result(), 502)


def test_a_reply_to_another_request_is_refused_and_the_next_caller_is_served(server, ask, tmp_path):
    server.load("m", write_files(tmp_path, {"handler.py": STRAY_REPLY}))
    assert ask("stray") == (200, "stray")
    status, message = ask("first")
    assert (status, "belongs to another request" in message) == (502, True)
    assert [ask(body) for body in ("second", "third")] == [(200, "second"), (200, "third")]
