"""The benchmarks' arithmetic, and their refusal to count wrong replies."""

import itertools
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks import report, results
from benchmarks.results import Result
from benchmarks.scenario import Metric, Target
from benchmarks.scenarios import small
from benchmarks.tables import judge
from benchmarks.traffic import Traffic
from benchmarks.workspace import Failure

RATE, TIME = Metric("rate", "requests/s"), Metric("time", "ms")
RIGHT = 200, b'{"predictions": [2.5]}'


def result_of(metric, **values):
    return Result(
        "now", "make bench", "a host", {name: {metric.label: each} for name, each in values.items()}
    )


@pytest.mark.parametrize(
    ("target", "figure", "outcome"),
    [
        (Target(RATE, at_least=0.5, rivals=("a", "b")), 0.25, "**missed**"),
        (Target(RATE, at_least=0.5, rivals=("a",)), 0.5, "met"),
        (Target(TIME, at_least=2, rivals=("a", "b")), 2, "met"),
        (Target(TIME, at_most=1, rivals=("a", "c")), 0.5, "undecided without c"),
        (Target(TIME, at_most=1, rivals=("c",)), None, "not measured"),
        (Target(TIME, at_most=9), 10, "**missed**"),
    ],
)
def test_the_median_is_judged_against_the_best_rival(target, figure, outcome):
    verdict = judge(target, result_of(target.metric, mms=[1, 10, 500], a=[20], b=[40]))
    assert (verdict.figure, verdict.outcome) == (figure, outcome)


def test_results_merge_by_scenario_and_replace_only_the_figures(tmp_path):
    file, page = tmp_path / "results.json", tmp_path / "performance.md"
    results.merge({"small": result_of(small.BUSY, mms=[1], mosec=[1])}, file)
    results.merge({"small": result_of(small.BUSY, mms=[9000], triton=[1000])}, file)
    results.merge({"python": result_of(RATE)}, file)
    page.write_text(f"above\n{report.BEGIN}\nstale\n{report.END}\nbelow")
    report.write(results.read(file), tmp_path)
    text = page.read_text()
    assert (text[:5], text[-5:]) == ("above", "below")
    assert "| 9,000 requests/s | triton: 1,000 | 9.00x |" in text
    assert "stale" not in text
    assert "| mosec |" not in text
    assert ">9,000<" in (tmp_path / "images/performance.svg").read_text()


@pytest.mark.skipif(not shutil.which("wrk"), reason="needs wrk")
@pytest.mark.parametrize(
    ("fifth", "complaint"),
    [(RIGHT, None), ((200, b'{"predictions": [2.6]}'), "wrong reply"), ((503, RIGHT[1]), " 1 not 200")],
)
def test_one_bad_reply_fails_a_run(fifth, complaint):
    replies = itertools.chain([RIGHT] * 4, [fifth], itertools.repeat(RIGHT))
    received, ids, traces = set(), [], []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            received.add((self.path, self.rfile.read(3)))
            ids.append(self.headers["X-Request-Id"])
            traces.append(self.headers["traceparent"])
            status, body = next(replies)
            self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        traffic = Traffic(f"http://127.0.0.1:{server.server_port}", ("/a", "/b"), b"1\x002", [2.5])
        try:
            if complaint:
                with pytest.raises(Failure, match=complaint):
                    traffic.run(1, 1)
            else:
                assert traffic.run(1, 1).rate > 0
        finally:
            server.shutdown()
    assert received >= {("/a", b"1\x002"), ("/b", b"1\x002")}
    assert len(set(ids)) == len(set(traces)) == len(ids) > 4
    assert all(re.fullmatch(r"00-[0-9a-f]{32}-[0-9a-f]{16}-01", each) for each in traces)
