"""Run by test_clients.py in the clients' environment. Arguments: http or grpc, and the address."""

import importlib
import queue
import sys

import numpy as np
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

transport, address = sys.argv[1:]
triton = importlib.import_module(f"tritonclient.{transport}")
client = triton.InferenceServerClient(address)
is_http = transport == "http"
as_json = {} if is_http else {"as_json": True}
TOKEN = {"headers": {"authorization": "Bearer secret"}}


def tensor(name, array, **options):
    given = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    given.set_data_from_numpy(array, **options)
    return given


def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except InferenceServerException as error:
        return error.message()
    raise AssertionError("it was not refused")


assert client.is_server_live()
assert client.is_server_ready()
assert "binary_tensor_data" in client.get_server_metadata(**as_json)["extensions"]
assert client.is_model_ready("scores")
assert not client.is_model_ready("absent")
assert not client.is_model_ready("scores", "7")

metadata = client.get_model_metadata("scores", **as_json)
assert metadata["versions"] == ["1"], metadata
assert [(each["name"], each["datatype"], list(map(int, each["shape"]))) for each in metadata["inputs"]] == [
    ("x", "FP32", [-1, 3])
]
config = client.get_model_config("scores", **as_json)
config = config.get("config", config)
assert (config["max_batch_size"], config["input"][0]["data_type"]) == (4, "TYPE_FP32"), config

rows = np.array([[1, 3, 2], [0.5, np.nan, -1]], np.float32)
result = client.infer("scores", [tensor("x", rows)], request_id="r1")
np.testing.assert_array_equal(result.as_numpy("y"), rows)
assert result.get_response(**as_json)["id"] == "r1"
top = client.infer(
    "scores", [tensor("x", rows[:1])], outputs=[triton.InferRequestedOutput("y", class_count=2)]
)
assert top.as_numpy("y").tolist() == [[b"3.000000:1:dog", b"2.000000:2:eel"]]
assert "max_batch_size is 4" in refusal(client.infer, "scores", [tensor("x", np.zeros((5, 3), np.float32))])
assert refusal(client.infer, "absent", [tensor("x", rows)]).startswith("Request for unknown model")

texts = np.array([b"", "猫".encode(), b"\xff\0"], object)
assert client.infer("strings", [tensor("x", texts)]).as_numpy("y").tolist() == texts.tolist()
zero = [tensor("x", np.zeros(1, np.float32))]
assert [client.infer("adder", zero, each).as_numpy("y")[0] for each in ("", "1", "3")] == [3, 1, 3]

if is_http:
    for packing in ("gzip", "deflate"):
        assert client.infer("adder", zero, request_compression_algorithm=packing).as_numpy("y") == [3]
    plain = [tensor("x", rows[:1], binary_data=False)]
    result = client.infer("scores", plain, outputs=[triton.InferRequestedOutput("y", binary_data=False)])
    assert result.get_response()["outputs"][0]["data"] == [1, 3, 2]
else:
    replies = queue.Queue()
    client.start_stream(lambda result, error: replies.put(error or result.as_numpy("y")[0]))
    for name in ("adder", "absent", "adder"):
        client.async_stream_infer(name, zero)
    first, failure, last = (replies.get(timeout=60) for _ in range(3))
    assert (first, "unknown model" in failure.message(), last) == (3, True, 3)
    client.stop_stream()

(statistics,) = client.get_inference_statistics("strings", **as_json)["model_stats"]
stages = statistics["inference_stats"]
assert min(int(stages[each][key]) for each in ("success", "queue") for key in ("count", "ns")) > 0, stages

assert "token" in refusal(client.get_model_repository_index)
assert "token" in refusal(client.unload_model, "adder")
client.unload_model("adder", **TOKEN)
assert not client.is_model_ready("adder")
assert refusal(client.infer, "adder", zero).startswith("Request for unknown model")
index = client.get_model_repository_index(**TOKEN, **as_json)
states = {each["name"]: each["state"] for each in (index if is_http else index["models"])}
assert (states["adder"], states["scores"]) == ("UNAVAILABLE", "READY"), states
for _ in range(2):
    client.load_model("adder", **TOKEN)
    assert client.is_model_ready("adder")
assert "failed to load" in refusal(client.load_model, "absent", **TOKEN)
assert "python backend" in refusal(client.load_model, "scripted", **TOKEN)
assert "not supported" in refusal(client.load_model, "adder", config="{}", files={"file:1/m": b"x"}, **TOKEN)
client.close()
