"""The commands that talk to a running server, run as a user runs them."""

import contextlib
import functools
import http.server
import json
import os
import pty
import re
import signal
import subprocess
import sys
import threading

import pytest

from tests.support.packing import write_files
from tests.support.system import MMS, free_ports, wait_for

HOSTILE = "\x1b]0;owned\x07[/bold]"
ESCAPED = r"\x1b]0;owned\x07[/bold]"
ECHO = """
    def handle(data, context):
        if data:
            print("got", context.get_request_header(0, "content-type"), flush=True)
            return [bytes(data[0]["body"])]
"""
SLOW = f"""
    import pathlib, time
    print("reading weights", {HOSTILE!r}, flush=True)
    while not pathlib.Path(GATE).exists():
        time.sleep(0.01)
    def handle(data, context):
        return data and ["done"]
"""


def start(url, *arguments, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = os.environ | {"MMS_SERVER": url, "TERM": "xterm"}
    return subprocess.Popen([MMS, *map(str, arguments)], env=env, **pipes | options)


def run(url, *arguments, code=0, data=b"", **options):
    """Standard output, or for a failure standard error."""
    process = start(url, *arguments, **options)
    out, err = process.communicate(data, timeout=60)
    assert process.returncode == code, err
    return (err if code else out).decode("latin-1")


def read_until(descriptor, text):
    seen = b""
    while text.encode() not in seen:
        more = os.read(descriptor, 4096)
        assert more, seen
        seen += more
    return seen.decode(errors="replace")


@pytest.fixture
def mms(server):
    return functools.partial(run, server.url)


@pytest.fixture
def echo(tmp_path):
    return write_files(tmp_path / "echo", {"handler.py": ECHO, "mms.toml": "decode_input_request = false"})


@pytest.fixture
def slow(tmp_path):
    """Its load ends once the file `go` exists."""
    return write_files(tmp_path / "slow", {"handler.py": SLOW.replace("GATE", repr(str(tmp_path / "go")))})


@pytest.fixture
def terminal():
    ours, theirs = pty.openpty()
    yield ours, theirs
    os.close(ours)
    os.close(theirs)


def test_the_life_of_a_model(mms, server, echo):
    assert "Loaded life" in mms("load", "life", "echo", "--version", "v2", "--batch-size", 2, cwd=echo.parent)
    assert server.describe("life")["batchSize"] == 2
    assert mms("scale", "life", 2, "--max", 3) == "life has 2 instances.\n"
    assert mms("predict", "life", "--version", "v2", "[1]") == "[1]"

    head, row = (line.split() for line in mms("ls").splitlines())
    assert head == ["NAME", "STATE", "VERSION", "INSTANCES", "MEMORY", "REQUESTS", "URL"]
    assert row == ["life", "READY", "v2", "2", row[4], "1", str(echo)] and row[4].endswith("MiB")
    described = mms("ls", "life")
    assert "min 2, max 3" in described
    assert all(str(each["pid"]) in described for each in server.workers("life"))

    assert "ghost is not loaded" in mms("unload", "ghost", "life", code=4)
    assert json.loads(mms("ls", "--json")) == []


def test_bytes_pass_unchanged_with_the_type_of_their_file(mms, server, echo, tmp_path):
    server.load("bytes", echo)
    every_byte = bytes(range(256))
    (tmp_path / "x.npy").write_bytes(every_byte)
    assert mms("predict", "bytes", f"@{tmp_path}/x.npy").encode("latin-1") == every_byte
    assert mms("predict", "bytes", "-", "--content-type", "a/b", data=b"1,2") == "1,2"
    wait_for(lambda: "[bytes] got a/b" in server.log)
    lines = mms("logs", "bytes", "-n", 2, "--json").splitlines()
    assert [json.loads(line)["message"] for line in lines] == ["got application/x-npy", "got a/b"]


def test_data_with_no_name_is_json_if_it_decodes_as_json(mms, server, echo):
    server.load("guess", echo)
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        mms("predict", "guess", data='["café"]'.encode(encoding))
    wait_for(lambda: server.log.count("[guess] got") == 3)
    types = re.findall(r"\[guess\] got (\S+)", server.log)
    assert types == ["application/json", "application/json", "application/octet-stream"]


def test_a_reply_cannot_drive_the_terminal(server, echo, terminal):
    server.load("m", echo)
    process = start(server.url, "predict", "m", HOSTILE, stdout=terminal[1])
    assert process.communicate(timeout=60)[1] == b""
    assert read_until(terminal[0], "\n").strip() == ESCAPED


def test_a_handlers_own_404_is_not_a_missing_model(mms, server, tmp_path):
    refuse = "raise __import__('mms.service').service.PredictionException('Model x is not known', 404)"
    server.load("m", write_files(tmp_path, {"handler.py": f"def handle(data, _):\n if data: {refuse}"}))
    assert "Model x is not known" in mms("predict", "m", "1", code=1)
    assert "version 2 is not loaded" in mms("predict", "m", "1", "--version", 2, code=4)


def test_a_failed_load_gives_the_cause_and_leaves_nothing(mms, server, tmp_path):
    write_files(tmp_path, {"handler.py": f"def handle(data, context): raise ValueError({HOSTILE!r})"})
    cause = mms("load", "broken", tmp_path, code=1)
    assert "ValueError" in cause and "owned" in cause and "\x1b" not in cause
    assert server.get("/models").json() == {}


def test_a_long_load_shows_progress_on_a_terminal(server, slow, tmp_path, terminal):
    process = start(server.url, "load", "slow", slow, stderr=terminal[1])
    shown = read_until(terminal[0], f"reading weights {ESCAPED}")
    (tmp_path / "go").touch()
    assert b"Loaded slow" in process.communicate(timeout=60)[0]
    assert "Loading slow, " in shown and HOSTILE not in shown


def test_ctrl_c_cancels_a_load_and_spares_other_versions(server, slow, echo):
    server.load("m", echo, model_version="1")
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    process = start(server.url, "load", "m", slow, "--version", 2, preexec_fn=heed)
    read_until(process.stderr.fileno(), "reading weights")
    process.send_signal(signal.SIGINT)
    assert b"Cancelled" in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert [each["modelVersion"] for each in server.get("/models/m/all").json()] == ["1"]


def test_following_the_log_ends_quietly_with_its_pipe(server, echo):
    server.load("followed", echo)
    server.invoke("followed", data=b"x", headers={"Content-Type": "a/old"})
    with start(server.url, "logs", "followed", "-f") as process:
        read_until(process.stdout.fileno(), "got a/old")
        server.invoke("followed", data=b"x", headers={"Content-Type": "a/new"})
        assert "a/old" not in read_until(process.stdout.fileno(), "[followed] got a/new")
        process.stdout.close()
        server.invoke("followed", data=b"x")
        assert (process.wait(60), process.stderr.read()) == (141, b"")


def test_a_store_behind_a_token(start_server, echo):
    server = start_server("--store", echo.parent, "--token", "secret")
    mms = functools.partial(run, server.url)
    assert "--token" in mms("ls", code=1)
    assert mms("ls", "--store", "--token", "secret").splitlines()[1].split()[:2] == ["echo", "STORED"]
    assert "ghost" in mms("predict", "ghost", "1", code=4)


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("ls --store", 1, "no store"),
        ("load m /m --batch-size 0", 2, "--batch-size must be a whole number"),
        ("scale m many", 2, "must be a whole number"),
        ("predict m @absent.json", 2, "cannot read absent.json"),
        ("ls --server localhost:8080", 2, "such as http://"),
        ("logs ghost", 4, "ghost is not loaded"),
        ("scale ghost 1", 4, "ghost is not loaded"),
    ],
)
def test_a_failure_is_one_line_and_an_exit_code(mms, arguments, code, words):
    (line,) = mms(*arguments.split(), code=code).splitlines()
    assert words in line


def test_no_server_and_another_kind_of_server():
    assert "Connection refused" in run(f"http://127.0.0.1:{free_ports(1)[0]}", "ls", code=3)
    with contextlib.ExitStack() as stack:
        other = stack.enter_context(
            http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
        )
        threading.Thread(target=other.serve_forever, args=(0.01,)).start()
        stack.callback(other.shutdown)
        (line,) = run(f"http://127.0.0.1:{other.server_port}", "ls", code=3).splitlines()
    assert "not as an mms server" in line


def test_the_commands_import_nothing_heavy():
    code = "import sys; from mms.cli import main, ls, load, unload, scale, predict, logs; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "tensorflow", "grpc", "falcon", "rich", "asyncio"} & set(imported)
