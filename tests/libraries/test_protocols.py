"""Every runtime that calls a library answers every protocol. A new row fails until it has a model here."""

import json

import joblib
import lightgbm
import mlflow.sklearn
import numpy as np
import pytest
import torch
import transformers
import xgboost
from sklearn.linear_model import LinearRegression

from mms import catalog
from tests.contract.protocols import CLIENTS, WITH_TENSORS, Refused
from tests.libraries.data import AMOUNTS, NUMBERS, check
from tests.support.packing import write_files
from tests.support.system import free_ports

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]

X = NUMBERS.to_numpy()
TABLE = {"inputs": X[:3]}


def save_sklearn(folder):
    joblib.dump(model := LinearRegression().fit(X, AMOUNTS), folder / "model.joblib")
    return TABLE, model.predict(X[:3])


def save_xgboost(folder):
    (model := xgboost.XGBRegressor(n_estimators=3).fit(X, AMOUNTS)).save_model(folder / "model.ubj")
    return TABLE, model.predict(X[:3])


def save_lightgbm(folder):
    (model := lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, AMOUNTS), 3)).save_model(
        folder / "model.bst"
    )
    return TABLE, model.predict(X[:3])


def save_torch(folder):
    torch.jit.script(module := torch.nn.Linear(3, 1)).save(folder / "model.pt")
    return {"input": X[:3]}, module(torch.tensor(X[:3]).float()).detach().numpy()


def save_mlflow(folder):
    mlflow.sklearn.save_model(model := LinearRegression().fit(X, AMOUNTS), folder, pip_requirements=[])
    return TABLE, model.predict(X[:3])


def save_huggingface(folder):
    config = transformers.DistilBertConfig(vocab_size=5, dim=8, n_layers=1, n_heads=1, hidden_dim=8)
    transformers.DistilBertForSequenceClassification(config).save_pretrained(folder)
    write_files(folder, {"vocab.txt": "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]"})
    return {"inputs": np.array(["a"])}, transformers.pipeline("text-classification", str(folder))("a")


@pytest.fixture(scope="module")
def server(start_lasting_server):
    (port,) = free_ports(1)
    server = start_lasting_server("--multi-model", "--http-workers", 1, "--grpc-port", port)
    server.grpc_port = port
    yield server
    server.stop()


@pytest.mark.parametrize(
    "runtime", [row.name for row in catalog.RUNTIMES.values() if catalog.Trait.LIBRARY in row.traits]
)
def test_each_protocol_gets_the_librarys_answer_from_the_version_that_it_names(server, tmp_path, runtime):
    for version in "12":
        (tmp_path / version).mkdir()
    inputs, expected = globals()[f"save_{runtime}"](tmp_path / "1")
    globals()[f"save_{runtime}"](tmp_path / "2")
    server.load(runtime, tmp_path)
    assert server.describe(runtime)["engine"] == runtime
    for protocol in set(WITH_TENSORS) - {catalog.INVOKE}:  # The other files have the invoke routes.
        (found,) = CLIENTS[protocol](server, runtime, inputs, 1).values()
        if runtime == catalog.HUGGING_FACE.name:
            found, wanted = [json.loads(found[0])["score"]], [expected[0]["score"]]
        found = np.ravel(found) if np.ndim(expected) == 1 else found  # Open Inference pads a vector.
        check(found, wanted if runtime == catalog.HUGGING_FACE.name else expected, protocol)
        with pytest.raises(Refused) as refusal:
            CLIENTS[protocol](server, runtime, dict.fromkeys(inputs, np.ones((1, 2))))
        assert refusal.value.status == 400
