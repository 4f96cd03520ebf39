"""Models whose inputs or results are easy to misread. Each gets its library's answer, or a refusal."""

import joblib
import lightgbm
import mlflow.lightgbm
import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.libraries.data import check
from tests.released.models import save_adder
from tests.support.packing import write_files
from tests.support.server import error_of

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]

FRAME = pd.DataFrame({"age": np.arange(60.0), "zip": ["01234", "98765", "98765"] * 20})
TARGET = FRAME["age"] + (FRAME["zip"] == "98765") * 100


def encoding(*before):
    text = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    columns = make_column_transformer((text, [1]), remainder="passthrough")
    return make_pipeline(*before, columns, LinearRegression())


def ask(server, csv, **headers):
    return server.invoke("m", data=csv, headers={"Content-Type": "text/csv"} | headers)


def serve(server, folder, model):
    joblib.dump(model, folder / "model.joblib")
    server.load("m", folder)
    return model


@pytest.mark.parametrize("kind", ["plain", "targets", "transformed", "chained", "mlflow"])
def test_text_is_found_inside_wrappers_and_na_is_missing(server, tmp_path, kind):
    model = {
        "targets": MultiOutputRegressor(encoding()),
        "transformed": TransformedTargetRegressor(encoding()),
        "chained": encoding(make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough")),
    }.get(kind, encoding())
    model.fit(FRAME, np.c_[TARGET, TARGET] if kind == "targets" else TARGET)
    if kind == "mlflow":
        mlflow.sklearn.save_model(model, tmp_path, pip_requirements=[], serialization_format="cloudpickle")
        server.load("m", tmp_path)
    else:
        serve(server, tmp_path, model)
    for word in ("98765", "NA"):
        check(ask(server, f"1,{word}").json()["predictions"], model.predict(FRAME[1:2]))


def test_a_fitted_na_is_a_category(server, tmp_path):
    frame = FRAME.replace("01234", "NA")
    model = serve(server, tmp_path, encoding().fit(frame, TARGET))
    check(ask(server, "0,NA").json()["predictions"], model.predict(frame[:1]))


def test_boolean_categories_and_names_that_only_the_inner_model_knows(server, tmp_path):
    frame = FRAME.assign(zip=(FRAME["zip"] == "98765").astype("category"))
    booster = lightgbm.train({"verbose": -1, "min_data_per_group": 1}, lightgbm.Dataset(frame, TARGET), 5)
    mlflow.lightgbm.save_model(booster, tmp_path / "mlflow", pip_requirements=[])
    booster.save_model(tmp_path / "model.txt")
    for name, path in (("wrapped", "mlflow"), ("bare", "model.txt")):
        server.load(name, tmp_path / path)
        check(
            server.predict(name, [{"zip": False, "age": 0}, {"zip": True, "age": 1}]),
            booster.predict(frame[:2]),
        )


def test_a_header_of_numbers(server, tmp_path):
    years = pd.DataFrame(np.eye(3), columns=["2021", "2022", "2023"])
    serve(server, tmp_path, LinearRegression(fit_intercept=False).fit(years, [1, 10, 100]))
    check(ask(server, "2023,2022,2021\n1,2,3").json()["predictions"], [123.0])
    assert "header=absent" in error_of(ask(server, csv := pd.DataFrame(np.eye(3)).to_csv(index=False)), 400)
    assert len(ask(server, csv, **{"Content-Type": "text/csv; header=absent"}).json()["predictions"]) == 4


def test_several_targets_have_no_probabilities(server, tmp_path):
    serve(server, tmp_path, RandomForestClassifier(2).fit(np.eye(2), np.eye(2)))
    assert "not found" in error_of(
        server.invoke("m", json={"instances": [[1, 0]], "signature_name": "predict_proba"}), 400
    )


def test_records_as_a_result_with_their_class_in_a_numbered_folder(server, tmp_path, monkeypatch):
    source = "class Own:\n    predict = lambda self, rows: [{'label': 'a', 'p': row[0]} for row in rows]"
    monkeypatch.syspath_prepend(write_files(tmp_path / "1", {"own_model.py": source}))
    joblib.dump(__import__("own_model").Own(), tmp_path / "1/model.joblib")
    server.load("m", tmp_path)
    assert server.predict("m", [[0.5]]) == [{"label": "a", "p": 0.5}]


def test_a_pickled_booster_of_another_version_is_reported(server, tmp_path):
    joblib.dump(xgboost.XGBRegressor(n_estimators=1).fit(np.eye(2), [0, 1]), file := tmp_path / "model.pkl")
    major = int(xgboost.__version__[0])
    file.write_bytes(file.read_bytes().replace(b"\3i%ci" % major, b"\3i%ci" % (major - 1)))
    server.load("m", tmp_path)
    assert f"xgboost=={major - 1}." in server.describe("m")["notes"][0]


def test_large_ids_are_not_rounded(server, tmp_path):
    torch.jit.trace(lambda ids: ids % 1000, torch.tensor([1])).save(str(tmp_path / "model.pt"))
    server.load("m", tmp_path)
    assert server.predict("m", [123456789]) == [789]


def test_an_mlflow_models_artifact_is_not_served_in_its_place(server, tmp_path):
    save_adder(tmp_path / "net.onnx", 1)

    class Own(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input):
            return model_input * 100

    artifacts = {"net": str(tmp_path / "net.onnx")}
    mlflow.pyfunc.save_model(tmp_path / "m", python_model=Own(), artifacts=artifacts, pip_requirements=[])
    server.load("m", tmp_path / "m")
    assert server.predict("m", [2]) == [200]
