"""scikit-learn, XGBoost, LightGBM and MLflow."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import joblib
import lightgbm
import mlflow.sklearn
import numpy as np
import pytest
import sklearn
import skops.io
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tests.jobs.support import ended, items, results, submit
from tests.libraries.data import AMOUNTS, CLASSES, MIXED, NAMES, NUMBERS, check, check_all_forms
from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import wait_for

pytestmark = pytest.mark.heavy

CSV = {"Content-Type": "text/csv"}
CATEGORIES = MIXED.astype({"zip": "category"})
ROWS = NUMBERS.head(5).to_numpy().tolist()


def forest(frame=NUMBERS):
    return RandomForestClassifier(5, random_state=0, n_jobs=-1).fit(frame, NAMES)


def encoded():
    text = make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder(handle_unknown="ignore"))
    columns = make_column_transformer((text, ["zip"]), (SimpleImputer(), list(NUMBERS)))
    return make_pipeline(columns, LinearRegression()).fit(MIXED, AMOUNTS)


def with_gaps(frame):
    frame = frame.head(12).copy()
    frame.loc[1, "age"] = np.nan
    if "zip" in frame:
        frame.loc[2, "zip"] = np.nan
    return frame


def save_joblib(model, path):
    joblib.dump(model, path, compress=3)


def save_own(model, path):
    model.save_model(path)


def save_mlflow(model, path):
    signature = mlflow.models.infer_signature(MIXED, AMOUNTS)
    pins = [f"scikit-learn=={sklearn.__version__}"]
    mlflow.sklearn.save_model(
        model, path, signature=signature, pip_requirements=pins, serialization_format="cloudpickle"
    )


def xgb_categories():
    return xgboost.XGBRegressor(n_estimators=5, enable_categorical=True).fit(CATEGORIES, AMOUNTS)


def lgb_categories():
    return lightgbm.LGBMRegressor(n_estimators=5, min_child_samples=5, min_data_per_group=5, verbose=-1).fit(
        CATEGORIES, AMOUNTS
    )


CASES = {
    "model.joblib": (forest, save_joblib, NUMBERS),
    "forest.pkl": (forest, lambda model, path: path.write_bytes(pickle.dumps(model)), NUMBERS),
    "model.skops": (forest, skops.io.dump, NUMBERS),
    "pipeline.joblib": (encoded, save_joblib, MIXED),
    "histogram.joblib": (
        lambda: HistGradientBoostingRegressor(max_iter=5).fit(CATEGORIES, AMOUNTS),
        save_joblib,
        CATEGORIES,
    ),
    "model.json": (lambda: xgboost.XGBClassifier(n_estimators=5).fit(NUMBERS, CLASSES), save_own, NUMBERS),
    "model.ubj": (xgb_categories, save_own, CATEGORIES),
    "xgboost.pkl": (xgb_categories, save_joblib, CATEGORIES),
    "model.txt": (lambda: lgb_categories().booster_, save_own, CATEGORIES),
    "lightgbm.pkl": (
        lambda: lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(NUMBERS, NAMES),
        save_joblib,
        NUMBERS,
    ),
    "mlflow": (encoded, save_mlflow, MIXED),
}


@pytest.mark.parametrize("file", CASES)
def test_every_form_of_a_table_gets_the_librarys_answer(server, tmp_path, file):
    train, save, frame = CASES[file]
    save(model := train(), tmp_path / file)
    server.load("m", tmp_path / file)
    check_all_forms(server, "m", with_gaps(frame), model.predict(with_gaps(frame)))
    (worker,) = server.workers("m")
    assert (worker["startMode"], "itself" in worker["start"]) == ("template", False), worker["start"]
    assert server.describe("m")["notes"] == []
    assert "score" in error_of(
        server.invoke("m", json=frame.head(1).drop(columns="score").to_dict("records")), 400
    )
    assert f"takes {frame.shape[1]} columns" in error_of(server.invoke("m", json=[[1, 2]]), 400)


def test_a_booster_gives_its_own_numbers(server, tmp_path):
    booster = xgboost.train(
        {"objective": "binary:logistic"}, xgboost.DMatrix(NUMBERS.to_numpy(), CLASSES > 0), 5
    )
    booster.save_model(tmp_path / "model.ubj")
    server.load("m", (tmp_path / "model.ubj").rename(tmp_path / "model.bst").parent)
    expected = booster.predict(xgboost.DMatrix(ROWS))
    check(server.predict("m", ROWS), expected)
    reply = server.post("/models/m/invoke?signature_name=predict_proba", json=ROWS).json()["predictions"]
    check([each["probabilities"][1] for each in reply], expected)


def test_a_request_or_a_setting_chooses_probabilities(server, tmp_path):
    joblib.dump(model := forest(), tmp_path / "model.joblib")
    expected = [
        {"classes": ["high", "low", "middle"], "probabilities": each}
        for each in model.predict_proba(NUMBERS.head(5)).tolist()
    ]
    server.load("m", tmp_path)
    body = {"instances": ROWS, "signature_name": "predict_proba"}
    for path in ("/models/m/invoke", "/v1/models/m:predict"):
        assert server.post(path, json=body).json()["predictions"] == expected
    server.load("set", tmp_path, signature_name="predict_proba")
    assert server.predict("set", ROWS) == expected
    assert "predict_proba" in error_of(server.try_load("wrong", tmp_path, signature_name="proba"), 500)


def test_free_text(server, tmp_path):
    texts = ["good, very good", "bad", "007 is good", "bad film"]
    joblib.dump(
        make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, [1, 0, 1, 0]), tmp_path / "m.pkl"
    )
    server.load("m", tmp_path)
    assert server.predict("m", texts) == server.invoke("m", json=texts).json()["predictions"] == [1, 0, 1, 0]
    assert server.invoke("m", data="bad", headers={"Content-Type": "text/plain"}).json() == {
        "predictions": [0]
    }
    assert server.invoke("m", data='"good, very"\nbad', headers=CSV).json() == {"predictions": [1, 0]}


def test_a_number_is_not_taken_for_text_that_may_have_had_zeros(server, tmp_path):
    joblib.dump(encoded(), tmp_path / "model.joblib")
    server.load("m", tmp_path)
    assert "column zip: 1234 is not text" in error_of(server.invoke("m", json=[[1, 2, 3, 1234]]), 400)
    assert "line 1, column 2" in error_of(server.invoke("m", data="1,x,3,01234", headers=CSV), 400)


def test_concurrent_rows_are_merged_and_keep_their_answers(server, tmp_path):
    joblib.dump(model := forest(NUMBERS.to_numpy()), tmp_path / "model.joblib")
    server.load("m", tmp_path)
    rows, expected = NUMBERS.to_numpy().tolist(), model.predict(NUMBERS.to_numpy()).tolist()

    def merged():
        with ThreadPoolExecutor(16) as pool:
            assert list(pool.map(lambda row: server.predict("m", [row])[0], rows)) == expected
        return server.has_merged()

    wait_for(merged)


def test_another_version_is_reported_with_the_pin(server, tmp_path):
    version = sklearn.__version__.encode()
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(forest()).replace(version, old := b"0" + version[1:]))
    server.load("m", tmp_path)
    assert f"scikit-learn=={old.decode()} in a requirements.txt" in server.describe("m")["notes"][0]


def test_a_pickle_is_code(server, tmp_path, monkeypatch):
    source = f"""
        import os
        class Own:
            def predict(self, rows):
                os.system("echo >> {tmp_path}/runs")
                os._exit(1)
    """
    monkeypatch.syspath_prepend(folder := write_files(tmp_path / "m", {"own_model.py": source}))
    joblib.dump(__import__("own_model").Own(), folder / "model.pkl")
    server.load("m", folder)
    assert error_of(server.invoke("m", json=[[1]]), 502)
    assert (tmp_path / "runs").read_text() == "\n"


@pytest.mark.parametrize(
    ("saved", "cause"),
    [({"a": 1}, "holds a dict, which has no predict"), (LinearRegression(), "not been fitted")],
)
def test_what_can_never_answer_does_not_load(server, tmp_path, saved, cause):
    joblib.dump(saved, tmp_path / "model.joblib")
    assert cause in error_of(server.try_load("m", tmp_path), 500)


def test_in_a_store_a_workflow_and_a_job(start_server, tmp_path):
    store = write_files(tmp_path / "store", {"README.txt": "hello", "config.json": "{}"})
    joblib.dump(model := forest(), store / "bare.joblib")
    (booster := xgboost.XGBRegressor(n_estimators=2).fit(NUMBERS, AMOUNTS)).save_model(store / "booster.json")
    for version in "12":
        (store / "numbered" / version).mkdir(parents=True)
        shutil.copy(store / "bare.joblib", store / "numbered" / version)
    shutil.make_archive(store / "packed", "gztar", store / "numbered/1")
    server = start_server("--store", store, "--http-workers", 1)
    assert [each["modelName"] for each in server.get("/store").json()["models"]] == [
        "bare",
        "booster",
        "numbered",
        "packed",
    ]
    expected = model.predict(NUMBERS.head(5)).tolist()
    assert server.post("/workflows", json={"name": "w", "workflow": {"out": ["bare", "in"]}}).ok
    assert [server.predict(name, ROWS) for name in ("bare", "numbered", "packed", "w")] == [expected] * 4
    check(server.predict("booster", ROWS), booster.predict(NUMBERS.head(5)))
    ended(server, submit(server, model="bare", output=tmp_path / "out", **items(ROWS, 5)))
    assert results(tmp_path / "out") == [{"predictions": expected}]
