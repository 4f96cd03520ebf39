"""Every runtime of the catalog answers every protocol alike. A new row fails until it has test data.

A library's files cannot hold these graphs, so tests/libraries has the protocols for those runtimes.
"""

import functools
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mms import catalog
from tests.contract.protocols import CLIENTS, WITH_TENSORS, Refused
from tests.released.models import save_all
from tests.server.test_binary import install
from tests.support.system import MMS, free_ports, wait_for

# These are the folders of `save_all` that hold each runtime's models.
FOLDERS = {catalog.TENSORFLOW.name: "tf", catalog.TF_SERVING.name: "tf", catalog.ONNX.name: "onnx"}
# A name leads to a saved model and its settings. Version N of `versions` adds N.
MODELS = {
    "versions": ("versions", {}),
    "pinned": ("versions", {"default_version": 1}),
    "alternating": ("versions", {"version_policy": "round_robin"}),
    "batched": ("matrix", {"batch_size": 4, "max_batch_delay": 20}),
    "two": ("two", {}),
    "strings": ("strings", {}),
}
ZERO = {"x": np.zeros(1, "float32")}


@pytest.fixture(
    scope="module",
    params=[
        row
        for row in catalog.RUNTIMES.values()
        if catalog.Trait.TENSORS in row.traits and catalog.Trait.LIBRARY not in row.traits
    ],
    ids=lambda row: row.name,
)
def server(request, start_lasting_server, tmp_path_factory):
    runtime, folder, (grpc_port,) = request.param, tmp_path_factory.mktemp("contract"), free_ports(1)
    saved = save_all(folder) / FOLDERS[runtime.name]
    env = {"MMS_DEVICE": "cpu"}
    if catalog.Trait.CHILD_SERVER in runtime.traits:
        env |= install(folder, f'exec "{MMS}" engine --host=127.0.0.1 "$@"')
    server = start_lasting_server("--multi-model", "--http-workers", 1, "--grpc-port", grpc_port, env=env)
    server.grpc_port, server.has_child = (
        grpc_port,
        "MMS_ENGINE" in env,
    )  # A child does not report its batches.
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: server.load(name, saved / MODELS[name][0], **MODELS[name][1]), MODELS))
    assert server.describe("two")["engine"] == runtime.name
    yield server
    server.stop()


@pytest.fixture(params=WITH_TENSORS)
def predict(request, server):
    return functools.partial(CLIENTS[request.param], server)


def refusal(predict, *arguments):
    with pytest.raises(Refused) as caught:
        predict(*arguments)
    return caught.value


def test_the_highest_version_answers_by_default(predict):
    assert predict("versions", ZERO) == {"y": [2]}


def test_a_caller_can_name_a_version(predict):
    assert [predict("versions", ZERO, version)["y"] for version in (1, 2)] == [[1], [2]]


def test_a_pinned_version_answers_unless_the_caller_names_another(predict):
    assert [predict("pinned", ZERO, version)["y"] for version in (None, 2)] == [[1], [2]]


def test_round_robin_alternates_even_while_the_status_is_polled(predict, server):
    answers = []
    for _ in range(4):
        answers += predict("alternating", ZERO)["y"]
        assert server.get("/v1/models/alternating").ok
    assert answers in ([1, 2, 1, 2], [2, 1, 2, 1])


def test_an_unknown_model_or_version_is_not_found(predict):
    assert [refusal(predict, *each).status for each in [("absent", ZERO), ("versions", ZERO, 3)]] == [
        404,
        404,
    ]


def test_inputs_and_outputs_go_by_name_and_keep_their_values(predict):
    inputs = {"b": np.array([2**53 + 1, -1]), "a": np.array([1.5, -0.25], "float32")}
    assert predict("two", inputs) == {"p": [2**53 + 1, -1], "q": [1.5, -0.25]}


def test_text_keeps_its_characters(predict):
    texts = ["", "naïve", '"猫"\n']
    assert predict("strings", {"x": np.array(texts)}) == {"y": texts}


def test_a_missing_input_is_named(predict):
    error = refusal(predict, "two", {"a": np.zeros(1, "float32")})
    assert error.status == 400
    assert re.search(r"(Missing named input: |missing but required: {)b\b", error.message)


def test_a_wrong_type_or_shape_is_the_callers_error(predict):
    wrong = [{"x": np.array([["a", "b", "c"]])}, {"x": np.zeros((1, 2), "float32")}]
    assert [refusal(predict, "batched", each).status for each in wrong] == [400, 400]


def test_callers_in_one_batch_each_get_their_own_rows(predict, server, pool):
    rows = [np.full((1 + number % 2, 3), number, "float32") for number in range(8)]

    def batches():
        found = re.search(r'mms_batch_size_count{model="batched".*} (.+)', server.get("/metrics").text)
        return float(found[1]) if found else 0

    def some_were_merged():
        before = batches()
        replies = pool.map(lambda each: predict("batched", {"x": each})["y"], rows)
        assert list(replies) == [each.tolist() for each in rows]
        return server.has_child or 0 < batches() - before < len(rows)

    wait_for(some_were_merged)
