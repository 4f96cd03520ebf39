"""A caller's answer never depends on another caller's request."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.server.test_binary import install
from tests.server.test_onnx import save
from tests.support.system import MMS, wait_for

BATCHED = {"batch_size": 8, "max_batch_delay": 50, "batch_threads": 1}
MIXING = {
    "quantised": "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)",
    "softmax over rows": "y = Softmax<axis=0>(x)",
    "running sum": "a = Constant<value_int=0>() y = CumSum(x, a)",
    "scaled by the count": "n = Size(x) f = Cast<to=1>(n) y = Div(x, f)",
    "only for large values": (
        "m = ReduceMax<keepdims=0>(x) k = Constant<value_float=900.0>() big = Greater(m, k)"
        " h = Div(x, m) y = Where(big, h, x)"
    ),
}


def together(server, rows):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda row: server.predict("m", [row]), rows))


def check_as_alone(server, rows):
    alone = [server.predict("m", [row]) for row in rows]
    assert together(server, rows * 20) == alone * 20


@pytest.mark.parametrize("name", MIXING)
def test_an_onnx_model_that_mixes_rows_is_not_batched(server, tmp_path, name):
    graph = f"g (float[N,2] x) => (float[N,2] y) {{ {MIXING[name]} }}"
    server.load("m", save(tmp_path / "model.onnx", graph), **BATCHED)
    check_as_alone(server, [[0.4, 1], [0, 1000], [-3, 2]])
    (note,) = server.describe("m")["batchingOff"]
    assert "output y changes with" in note
    wait_for(lambda: note in server.log)


def test_an_output_whose_length_matches_by_chance_is_not_split(server, oddities):
    server.load("m", oddities / "positives", **BATCHED | {"batch_size": 2})
    together(server, [[9, -1]] * 20)
    check_as_alone(server, [[1, 2], [-1, -2]])
    assert "one row for each row" in server.describe("m")["batchingOff"][0]


def test_a_model_with_state_sees_no_trial(server, oddities):
    server.load("m", oddities / "counter", **BATCHED)
    assert server.predict("m", [0]) == [1]
    assert "changes the model's state" in server.describe("m")["batchingOff"][0]


def test_a_model_that_answers_rows_apart_is_batched(start_server, models):
    server = start_server("--multi-model", "--http-workers", 1)
    server.load("m", models / "slow", **BATCHED)
    rows = np.random.default_rng(0).integers(-1000, 1000, (48, 3)).tolist()
    wait_for(lambda: together(server, rows) == [[row] for row in rows] and server.has_merged())
    assert server.describe("m")["batchingOff"] == []


def test_the_binary_is_told_to_batch_only_after_a_trial(start_server, models, oddities, tmp_path):
    script = f'echo "$@" > {tmp_path}/flags; exec "{MMS}" engine --host=127.0.0.1 "$@"'
    server = start_server("--multi-model", "--http-workers", 1, env=install(tmp_path, script))
    server.load("m", oddities / "centred", **BATCHED)
    assert "--enable_batching" not in (tmp_path / "flags").read_text()
    assert "changes with the other rows" in server.describe("m")["batchingOff"][0]
    server.load("f3", models / "f3", **BATCHED)
    wanted = ("enable_batching=true", "grpc_max_threads=48", "rest_api_num_threads=48", "xla_cpu_compilation")
    assert all(f"--{each}" in (tmp_path / "flags").read_text() for each in wanted)
    assert server.predict("f3", [[1, 2, 3]]) == [[6]]
    assert server.invoke("f3", json={"instances": [[1, 2]]}).status_code == 400
