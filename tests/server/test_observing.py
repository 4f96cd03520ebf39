import json
import os
import signal

from prometheus_client.parser import text_string_to_metric_families

from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import wait_for

MEASURING = r"""
    from mms.metrics.dimension import Dimension
    def handle(data, context):
        if data:
            context.metrics.add_counter("Rows seen", len(data), dimensions=[Dimension("model", 'a"\n\\')])
            context.metrics.add_time("Lookup", 5)
        return data and ["ok"] * len(data)
"""


def scrape(server, model):
    """The samples of one model, by name and the values of their other labels."""
    samples = (
        each
        for family in text_string_to_metric_families(server.get("/metrics").text)
        for each in family.samples
    )
    mine = (each for each in samples if each.labels.pop("model") == model)
    return {(each.name, *each.labels.values()): each.value for each in mine}


def test_counts_are_right_across_workers_and_restarts(server, models, pool):
    server.load("counted", models / "half", batch_size=4, max_batch_delay=1)
    list(pool.map(lambda _: server.predict("counted", [1, 2]), range(20)))
    os.kill(server.workers("counted")[0]["pid"], signal.SIGKILL)
    assert error_of(server.invoke("counted", data="{"), 400)
    server.predict("counted", [1])
    samples = scrape(server, "counted")
    assert (samples["mms_requests_total", "200"], samples["mms_requests_total", "400"]) == (21, 1)
    for histogram in ("request", "queue", "compute"):
        assert (
            samples[f"mms_{histogram}_seconds_count",]
            == samples[f"mms_{histogram}_seconds_bucket", "+Inf"]
            == 22
        )
    assert samples["mms_batch_size_sum",] == 41
    assert (
        samples["mms_restarts_total",]
        == samples["mms_loads_total", "success"]
        == samples["mms_instances",]
        == 1
    )
    assert samples["mms_memory_bytes",] > 2**20
    assert "SIGKILL" in server.describe("counted")["lastError"]


def test_queue_depth(server, obedient, gate, pool):
    server.load("queued", obedient, threads=1)
    gate.hold(server, "queued")
    for _ in range(3):
        pool.submit(server.invoke, "queued", data="1")
    wait_for(lambda: scrape(server, "queued")["mms_queue_depth",] == 3)
    assert scrape(server, "queued")["mms_in_flight",] == 4
    gate.open()


def test_unknown_names_share_one_label(server):
    before = scrape(server, "_unknown").get(("mms_requests_total", "404"), 0)
    for number in range(5):
        server.invoke(f"stranger{number}")
        server.try_load(f"stranger{number}", "/absent")
    assert "stranger" not in server.get("/metrics").text
    assert scrape(server, "_unknown")["mms_requests_total", "404"] == before + 5


def test_a_handlers_own_metrics(server, tmp_path):
    server.load("own", write_files(tmp_path, {"handler.py": MEASURING}), min_worker=2)
    for _ in range(4):
        server.invoke("own")
    samples = scrape(server, "own")
    assert [
        value for key, value in samples.items() if key[0] == "mms_handler_Rows_seen_total" and 'a"\n\\' in key
    ] == [4]
    assert [value for key, value in samples.items() if key[0] == "mms_handler_Lookup_sum"] == [20]


def test_the_json_log(start_server, obedient):
    server = start_server("--multi-model", "--log-format", "json")
    server.load("m", obedient)
    server.invoke("m", data=r"ctypes.CDLL(None).write(2, b'native \x1b[2J\n', 12)")
    server.invoke("m", data="1 / 0", headers={"X-Request-Id": "abc"})
    recent = wait_for(lambda: "line 1" in (text := server.get("/logs?model=m").text) and json.loads(text))
    assert "native \x1b[2J" in [each["message"] for each in recent["lines"]]
    server.unload("m")
    later = server.get("/logs", params={"after": server.get("/logs").json()["next"] - 1}).json()
    assert [each["message"] for each in later["lines"]] == ["unloaded"]
    server.stop()

    lines = [json.loads(line) for line in server.log.splitlines()]
    errors = [each for each in lines if each["level"] == "ERROR"]
    assert len(errors) > 2
    assert {(each["model"], each["request_id"]) for each in errors} == {("m", "abc")}
    assert next(each for each in lines if "native" in each["message"])["model"] == "m"
    assert "/ping" not in server.log
