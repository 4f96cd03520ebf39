"""The default functions of SageMaker's containers, and MLServer's and Triton's ways with each library."""

import io
import json
import pickle

import joblib
import numpy as np
import pytest
import torch
import transformers
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tests.libraries.data import AMOUNTS, MIXED, NAMES, NUMBERS, check
from tests.libraries.test_protocols import save_huggingface
from tests.support.packing import write_files
from tests.support.server import error_of

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]

X = NUMBERS.to_numpy("float32")
CSV = {"Content-Type": "text/csv"}
AS_CSV = "\n".join(",".join(map(str, row)) for row in X[:2])


def test_pytorchs_defaults(server, tmp_path):
    torch.jit.script(module := torch.nn.Linear(3, 2)).save(tmp_path / "net.pth")
    server.load("m", write_files(tmp_path, {"code/inference.py": "pre_model_fn = None\noutput_fn = None"}))
    expected = module(torch.from_numpy(X[:2])).detach().numpy()
    check(server.invoke("m", json=X[:2].tolist()).json(), expected)
    check(server.invoke("m", data=AS_CSV.split()[0], headers=CSV).json(), expected[0])
    np.save(body := io.BytesIO(), X[:2])
    reply = server.invoke(
        "m", data=body.getvalue(), headers=dict.fromkeys(["Content-Type", "Accept"], "application/x-npy")
    )
    check(np.load(io.BytesIO(reply.content)), expected)


def test_a_scripts_own_predict_fn_gets_a_column_as_pytorchs_container_gives_it(server, tmp_path):
    source = "import torch\nmodel_fn = lambda _: torch.nn.Identity()\n"
    server.load("default", write_files(tmp_path / "a", {"code/inference.py": source}))
    assert server.invoke("default", data="1\n2", headers=CSV).json() == [[1], [2]]
    source += "predict_fn = lambda data, _: data * torch.tensor([1, 10])"
    server.load("own", write_files(tmp_path / "b", {"code/inference.py": source}))
    assert server.invoke("own", data="1\n2", headers=CSV).json() == [1, 20]


def test_xgboosts_defaults_and_its_algorithm_with_no_script(server, tmp_path):
    boosters = [xgboost.train({}, xgboost.DMatrix(X, AMOUNTS), rounds) for rounds in (2, 3)]
    first, second = (each.predict(xgboost.DMatrix(X[:2])) for each in boosters)
    (tmp_path / "xgboost-model").write_bytes(boosters[0].save_raw())
    (tmp_path / "xgboost-model-1").write_bytes(pickle.dumps(boosters[1]))
    server.load("bare", tmp_path)
    check(
        list(map(float, server.invoke("bare", data=AS_CSV, headers=CSV).text.split())), (first + second) / 2
    )
    reply = server.invoke("bare", data=AS_CSV, headers=CSV | {"Accept": "application/json"}).json()
    check([each["score"] for each in reply["predictions"]], (first + second) / 2)
    statuses = [server.invoke("bare", data=each, headers=CSV).status_code for each in ("", "1,x,3", "1,2")]
    assert statuses == [204, 415, 400]
    assert {server.invoke("bare", json=each).status_code for each in ({"instances": [1]}, [["a"] * 3])} == {
        415
    }

    source = "import xgboost\nmodel_fn = lambda folder: xgboost.Booster(model_file=folder + '/xgboost-model')"
    server.load("m", write_files(tmp_path, {"code/inference.py": source}))
    check(server.invoke("m", data=AS_CSV, headers=CSV).json(), first)
    libsvm = "\n".join(
        "0 " + " ".join(f"{place}:{value}" for place, value in enumerate(row, 1)) for row in X[:2]
    )
    check(server.invoke("m", data=libsvm, headers={"Content-Type": "text/libsvm"}).json(), first)
    np.save(narrow := io.BytesIO(), X[:2, :2])
    reply = server.invoke("m", data=narrow.getvalue(), headers={"Content-Type": "application/x-npy"})
    assert "takes 3 columns" in error_of(reply, 400)


def test_hugging_faces_defaults(server, tmp_path):
    _, (expected,) = save_huggingface(tmp_path)
    source = "def predict_fn(data, pipeline): return pipeline(data['inputs'], top_k=data.get('k', 1))"
    server.load("m", write_files(tmp_path, {"code/inference.py": source}))
    assert server.invoke("m", json={"inputs": "a"}).json() == [pytest.approx(expected)]
    assert server.invoke("m", data="inputs\na", headers=CSV).json() == [[pytest.approx(expected)]]
    assert "KeyError" in error_of(server.invoke("m", json={}), 400)


def test_a_table_model_takes_mlservers_content_types_and_output_names(server, tmp_path):
    columns = make_column_transformer((OneHotEncoder(), ["zip"]), ("passthrough", ["age"]))
    frame = MIXED[["zip"]].assign(age=NUMBERS["age"])
    joblib.dump(
        model := make_pipeline(columns, LogisticRegression()).fit(frame, NAMES), tmp_path / "model.joblib"
    )
    server.load("m", tmp_path)
    inputs = [
        {"name": "age", "datatype": "FP64", "shape": [2, 1], "data": frame["age"][:2].tolist()},
        {
            "name": "zip",
            "datatype": "BYTES",
            "shape": [2],
            "data": frame["zip"][:2].tolist(),
            "parameters": {"content_type": "str"},
        },
    ]

    def infer(name="m", **more):
        return server.post(
            f"/v2/models/{name}/infer", json={"parameters": {"content_type": "pd"}, "inputs": inputs, **more}
        )

    (labels,) = infer().json()["outputs"]
    assert (labels["name"], labels["shape"], labels["data"]) == (
        "predict",
        [2, 1],
        model.predict(frame[:2]).tolist(),
    )
    (scores,) = infer(outputs=[{"name": "predict_proba"}]).json()["outputs"]
    check(scores["data"], model.predict_proba(frame[:2]).ravel())
    assert "Missing column: zip" in error_of(infer(inputs=inputs[:1]), 400)
    assert "predict_proba" in [each["name"] for each in server.get("/v2/models/m").json()["outputs"]]
    write_files(
        tmp_path,
        {"model-settings.json": json.dumps({"parameters": {"extra": {"predict_fn": "predict_proba"}}})},
    )
    server.load("set", tmp_path)
    assert infer("set").json()["outputs"] == [scores]


def test_torchscript_under_tritons_names(server, tmp_path):
    write_files(
        tmp_path,
        {"config.pbtxt": 'platform: "pytorch_libtorch" output { name: "OUT__0" dims: 2 }', "1/.keep": ""},
    )
    torch.jit.script(module := torch.nn.Linear(3, 2)).save(tmp_path / "1/model.pt")
    server.load("m", tmp_path)
    inputs = [{"name": "IN__0", "datatype": "FP32", "shape": [1, 3], "data": X[0].tolist()}]
    (output,) = server.post("/v2/models/m/infer", json={"inputs": inputs}).json()["outputs"]
    assert output["name"] == "OUT__0"
    check(output["data"], module(torch.from_numpy(X[0])).detach().numpy())


def test_a_language_model_generates_and_streams(server, tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{each}" for each in range(60))]
    transformers.BertTokenizer({word: place for place, word in enumerate(words)}).save_pretrained(tmp_path)
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=len(words), n_embd=8, n_layer=1, n_head=1, tie_word_embeddings=False
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    pipeline = transformers.pipeline("text-generation", str(tmp_path))
    expected = pipeline("w1", max_new_tokens=5, do_sample=False, return_full_text=False)[0]["generated_text"]
    server.load("m", tmp_path)
    body = {"text_input": "w1", "parameters": {"max_tokens": 5, "do_sample": False, "stream": False}}
    assert server.post("/v2/models/m/generate", json=body).json()["text_output"] == expected
    lines = server.post("/v2/models/m/generate_stream", json=body).text.split("\n\n")[:-1]
    pieces = [json.loads(each.removeprefix("data: "))["text_output"] for each in lines]
    assert len(pieces) > 1
    assert "".join(pieces).split() == expected.split()
    assert "text_input" in error_of(server.post("/v2/models/m/generate_stream", json={}), 400)


def test_torchscript_gets_the_types_that_triton_declares(server, tmp_path):
    config = 'input { name: "ids" data_type: TYPE_INT64 dims: 1 } output { name: "next" dims: 1 }'
    write_files(tmp_path, {"config.pbtxt": config, "1/.keep": ""})
    torch.jit.trace(lambda x: x + 1, torch.tensor([1])).save(str(tmp_path / "1/model.pt"))
    server.load("m", tmp_path)
    inputs = [{"name": "ids", "datatype": "INT64", "shape": [1], "data": [2**24]}]
    (output,) = server.post("/v2/models/m/infer", json={"inputs": inputs}).json()["outputs"]
    assert (output["name"], output["datatype"], output["data"]) == ("next", "INT64", [2**24 + 1])
