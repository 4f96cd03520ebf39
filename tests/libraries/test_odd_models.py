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
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import NMF, PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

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


@pytest.mark.parametrize("odd", [None, ""])
def test_none_and_an_empty_text_can_be_categories(server, tmp_path, odd):
    frame = pd.DataFrame({"c": pd.Series(["a", "b", odd] * 3, dtype=object)})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LinearRegression())
    serve(server, tmp_path, model.fit(frame, [0, 10, 40] * 3))
    check(server.predict("m", [{"c": "b"}, {"c": odd}]), [10.0, 40.0])


def test_null_is_imputed_although_an_empty_text_is_a_category(server, tmp_path):
    frame = FRAME.replace("01234", "")
    model = serve(server, tmp_path, encoding().fit(frame, TARGET))
    check(server.predict("m", [[0, ""], [1, None]]), model.predict(frame[:2]))


def test_a_row_may_have_the_columns_that_the_model_drops(server, tmp_path):
    frame = pd.DataFrame(np.eye(3), columns=list("abc"))
    model = make_pipeline(make_column_transformer((StandardScaler(), ["a", "c"])), LinearRegression())
    expected = serve(server, tmp_path, model.fit(frame, [1, 2, 4])).predict(frame[2:])
    for row in ([0, 0, 1], [0, 1]):
        check(server.predict("m", [row]), expected)
        check(ask(server, ",".join(map(str, row))).json()["predictions"], expected)


@pytest.mark.parametrize("values", [["a", "b", "b", "a"], [3.0, 1.0, 0.0, 2.0]])
def test_a_dict_vectorizer_gets_records(server, tmp_path, values):
    records = [{"c": each, "x": float(place**2)} for place, each in enumerate(values)]
    model = serve(
        server, tmp_path, make_pipeline(DictVectorizer(), LinearRegression()).fit(records, [1, 5, 2, 9])
    )
    records.append({"x": 7.0})
    check(server.predict("m", records), model.predict(records))


def test_an_unfitted_pipeline_fails_its_load(server, tmp_path):
    joblib.dump(make_pipeline(StandardScaler(), LinearRegression()), tmp_path / "model.joblib")
    assert "has not been fitted" in error_of(server.try_load("m", tmp_path), 500)


@pytest.mark.parametrize("wrapper", ["search", "pipeline"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_boosters_categories_are_found_inside_wrappers(server, tmp_path, library, wrapper):
    if library == "xgboost":
        booster = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True)
    else:
        booster = lightgbm.LGBMRegressor(
            n_estimators=5, verbose=-1, min_data_per_group=1, min_child_samples=1
        )
    scaling = make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough")
    model = {
        "search": GridSearchCV(booster, {"max_depth": [3]}, cv=2),
        "pipeline": make_pipeline(scaling.set_output(transform="pandas"), booster),
    }[wrapper]
    frame = FRAME.astype({"zip": "category"})[["zip", "age"]]
    expected = serve(server, tmp_path, model.fit(frame, TARGET)).predict(frame[:2])
    assert expected[1] - expected[0] > 10
    check(server.predict("m", frame[:2].to_dict("records")), expected)


def test_categories_that_xgboost_has_cut_off_fail_the_load(server, tmp_path):
    frame = FRAME.replace("01234", "Köln").astype({"zip": "category"})
    xgboost.XGBRegressor(n_estimators=1, enable_categorical=True).fit(frame, TARGET).save_model(
        tmp_path / "m.json"
    )
    assert "column zip" in error_of(server.try_load("m", tmp_path), 500)


def test_a_ranker_stops_at_its_best_round_and_labels_have_no_classes(server, tmp_path):
    rng, groups = np.random.default_rng(0), np.arange(200) // 10
    rows, (labels, other) = rng.normal(size=(200, 2)), rng.integers(0, 3, (2, 200))
    ranker = xgboost.XGBRanker(n_estimators=30, early_stopping_rounds=2)
    ranker.fit(rows, labels, qid=groups, eval_set=[(rows, other)], eval_qid=[groups], verbose=0)
    ranker.save_model(tmp_path / "ranker.json")
    server.load("ranker", tmp_path / "ranker.json")
    check(server.predict("ranker", rows[:3].tolist()), ranker.predict(rows[:3]))

    xgboost.XGBClassifier(n_estimators=1).fit(rows, np.c_[rows > 0, labels > 0]).save_model(
        tmp_path / "m.json"
    )
    server.load("m", tmp_path / "m.json")
    request = {"instances": [[1, 0]], "signature_name": "predict_proba"}
    assert "not found" in error_of(server.invoke("m", json=request), 400)


@pytest.mark.parametrize(("is_ordered", "declared"), [(True, "auto"), (True, ["k"]), (False, ["c", "k"])])
def test_lightgbms_categories_go_to_the_column_that_has_their_codes(server, tmp_path, is_ordered, declared):
    codes, counts = np.random.default_rng(0).integers(0, (3, 9), (300, 2)).T
    frame = pd.DataFrame({"k": counts, "c": pd.Categorical(codes * 10 + 10, ordered=is_ordered)})
    data = lightgbm.Dataset(frame, codes * 10.0 + counts, categorical_feature=declared)
    (booster := lightgbm.train({"verbose": -1}, data, 10)).save_model(tmp_path / "model.txt")
    server.load("m", tmp_path)
    check(server.predict("m", frame[:9].to_dict("records")), booster.predict(frame[:9]))


class Offset(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("start", torch.tensor([1.7e9], dtype=torch.float64))

    def forward(self, x):
        return x - self.start


class Square(torch.nn.Module):
    def forward(self, x):
        return x * x


class Masked(torch.nn.Module):
    def forward(self, x, mask):
        return x.masked_fill(mask, 0.0)


class Keyed(torch.nn.Module):
    def forward(self, x: dict[str, torch.Tensor]):
        return x["a"]


@pytest.mark.parametrize(
    ("module", "instance", "expected"),
    [
        (Offset, 1700000001.5, 1.5),
        (Square, 1e10, 1e20),
        (Masked, {"x": [1.5, 2], "mask": [True, False]}, [0, 2]),
        (Masked, {"x": [1, 1], "mask": [0, 1]}, [1, 0]),
    ],
)
def test_torchscript_gets_a_type_that_keeps_the_values(server, tmp_path, module, instance, expected):
    torch.jit.script(module()).save(tmp_path / "model.pt")
    server.load("m", tmp_path)
    assert server.predict("m", [instance]) == [expected]


def test_torchscript_that_takes_no_tensors_fails_its_load(server, tmp_path):
    torch.jit.script(Keyed()).save(tmp_path / "model.pt")
    assert "x of forward is a Dict[str, Tensor]" in error_of(server.try_load("m", tmp_path), 500)


def serve_echo(server, folder, example):
    class Echo(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input):
            return np.asarray(model_input).astype(str).ravel().tolist()

    signature = mlflow.models.infer_signature(example)
    mlflow.pyfunc.save_model(folder, python_model=Echo(), signature=signature, pip_requirements=[])
    server.load("m", folder)


@pytest.mark.parametrize("example", [pd.DataFrame({"id": [1]}), np.array([[1]])], ids=["columns", "tensor"])
def test_mlflow_keeps_long_integers_in_csv(server, tmp_path, example):
    serve_echo(server, tmp_path, example)
    assert ask(server, "-9007199254740993").json()["predictions"] == ["-9007199254740993"]


def test_mlflow_guesses_no_date(server, tmp_path):
    serve_echo(server, tmp_path, pd.DataFrame({"day": pd.to_datetime(["2024-01-01"])}))
    assert ask(server, "day\n2024-02-01").json()["predictions"][0].startswith("2024-02-01")
    assert "ISO 8601" in error_of(ask(server, "day\n01/02/2024"), 400)
    assert "ISO 8601" in error_of(server.invoke("m", json={"instances": [{"day": 1706745600000}]}), 400)


def test_a_fitted_na_is_a_category_behind_an_mlflow_signature(server, tmp_path):
    model = encoding().fit(frame := FRAME.replace("01234", "NA"), TARGET)
    options = {"pip_requirements": [], "serialization_format": "cloudpickle"}
    mlflow.sklearn.save_model(model, tmp_path, signature=mlflow.models.infer_signature(frame), **options)
    server.load("m", tmp_path)
    check(ask(server, "0,NA").json()["predictions"], model.predict(frame[:1]))


class Unpadded(torch.nn.Module):
    def forward(self, x, pad):
        return (x * ~pad).sum(1)


def test_torchscript_does_not_guess_between_indices_and_a_mask(server, tmp_path):
    torch.jit.script(Unpadded()).save(tmp_path / "model.pt")
    server.load("m", tmp_path)
    request = {"instances": [{"x": [1.5, 2], "pad": [False, True]}]}
    assert "indices or a mask" in error_of(server.invoke("m", json=request), 400)


class Unmasked(torch.nn.Module):
    def forward(self, x, pad, special):
        return (x * ~(pad | special)).sum(1)


def test_two_masks_are_not_guessed_either_and_the_advice_works(server, tmp_path):
    (tmp_path / "1").mkdir()
    torch.jit.script(Unmasked()).save(tmp_path / "1/model.pt")
    server.load("m", tmp_path)
    rows = [{"x": [1.5, 2, 4], "pad": [False, True, False], "special": [False, False, True]}]
    assert "1/model.pt with its types in config.pbtxt" in error_of(
        server.invoke("m", json={"instances": rows}), 400
    )
    types = {"x": "FP32", "pad": "BOOL", "special": "BOOL"}
    config = (
        f'input {{ name: "{name}" data_type: TYPE_{kind} dims: [-1, 3] }}' for name, kind in types.items()
    )
    server.load("typed", write_files(tmp_path, {"config.pbtxt": "\n".join(config)}))
    assert server.predict("typed", rows) == [1.5]


OWN_STEPS = """
    import pandas as pd
    def coded(frame): return frame.assign(zone=(frame.zone * 10).astype(int).astype("category"))
    def binned(frame): return frame.assign(zone=pd.cut(frame.zone, [0, 1, 2, 3], labels=["x", "y", "z"]))
    def upper(frame): return frame.assign(zone=frame.zone.str.upper().astype("category"))
    def relabelled(frame): return frame.assign(zone=frame.zone.cat.rename_categories(str.upper))
    def moved(frame): return frame.assign(term=frame.term / 10)[["zone", "term"]]
    def renamed(frame): return frame.rename(columns={"zone": "region"})
    def grouped(frame): return frame.assign(zone=frame.zone.where(frame.zone != 3, 2))
    def mapped(frame): return frame.assign(zone=frame.zone.map({1: "x", 2: "y", 3: "z"}).astype("category"))
    def derived(frame):
        kind = pd.Categorical(frame.zone.isin([3]).map({True: "far", False: "near"}), ["far", "near"])
        return frame.assign(kind=kind).drop(columns="zone")
    def converted(frame): return frame.astype({"zone": "category"})
    def ranked(frame): return frame.assign(rank=frame.zone.cat.codes)[["rank", "term", "zone"]]
    def shifted(rows): return (rows - 1.7e9).astype("float32")
    def strict(frame): return frame.assign(term=[{36: 0, 60: 1}[each] for each in frame.term])
"""
ZONES, LETTERS = [1, 2, 3] * 30, ["a", "b", "c"] * 30


@pytest.fixture
def own_steps(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write_files(tmp_path, {"own_step.py": OWN_STEPS}))
    return __import__("own_step")


@pytest.fixture
def fit_behind(server, tmp_path, own_steps):
    """Serves a booster behind a step, and gives the pipeline and the frame that it was fitted on."""

    def fit_behind(step, library, zones):
        frame = pd.DataFrame({"term": [36, 60] * 45, "zone": zones})
        if step == "encoder":
            encoder = OneHotEncoder(sparse_output=False), ["term"]
            first = make_column_transformer(encoder, remainder="passthrough").set_output(transform="pandas")
        else:
            first = FunctionTransformer(getattr(own_steps, step))
        if library == "xgboost":
            last = xgboost.XGBRegressor(n_estimators=10, enable_categorical=True)
        else:
            last = lightgbm.LGBMRegressor(verbose=-1, min_data_per_group=1, min_child_samples=1, cat_smooth=1)
        return serve(server, tmp_path, make_pipeline(first, last).fit(frame, np.array(ZONES) * 100)), frame

    return fit_behind


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
@pytest.mark.parametrize(
    ("step", "zones"),
    [
        ("coded", ZONES),
        ("binned", ZONES),
        ("upper", LETTERS),
        ("mapped", ZONES),
        ("derived", ZONES),
        ("converted", ZONES),
        ("converted", LETTERS),
        ("ranked", pd.Categorical(LETTERS)),
        ("moved", pd.Categorical(ZONES)),
        ("renamed", pd.Categorical(ZONES)),
        ("grouped", pd.Categorical(ZONES)),
        ("strict", pd.Categorical(LETTERS)),
        ("encoder", pd.Categorical(LETTERS)),
    ],
)
def test_a_step_may_make_the_categories_or_pass_them_on(server, fit_behind, library, step, zones):
    model, frame = fit_behind(step, library, zones)
    expected = model.predict(frame[:3])
    assert np.ptp(expected) > 100
    check(server.predict("m", rows := frame[:3].to_dict("records")), expected)
    check(server.predict("m", rows[2:]), expected[2:])
    check(ask(server, frame[:3].to_csv(index=False)).json()["predictions"], expected)


@pytest.mark.parametrize(("step", "library"), [("encoder", "xgboost"), ("ranked", "lightgbm")])
def test_an_unknown_category_is_missing_and_leaves_the_other_rows_alone(server, fit_behind, step, library):
    model, frame = fit_behind(step, library, pd.Categorical(LETTERS))
    expected = model.predict(frame[:2].assign(zone=pd.Categorical(["c", None], ["a", "b", "c"])))
    check(ask(server, "term,zone\n36,c\n60,q").json()["predictions"], expected)


def test_a_category_that_a_step_might_relabel_is_refused(server, fit_behind):
    fit_behind("relabelled", "lightgbm", pd.Categorical(LETTERS))
    assert "Column zone has 'a', which is not one of" in error_of(ask(server, "term,zone\n36,a"), 400)


def test_a_step_gets_every_digit_although_a_later_one_is_in_single_precision(server, tmp_path, own_steps):
    times = 1.7e9 + np.array([[10, 1], [30, 5], [50, 2]])
    model = make_pipeline(FunctionTransformer(own_steps.shifted), PCA(2), LinearRegression())
    serve(server, tmp_path, model.fit(times, [10, 30, 50]))
    assert server.predict("m", times.tolist()) == pytest.approx([10, 30, 50], abs=0.01)


@pytest.mark.parametrize("estimator", [KMeans(2, n_init=1), NMF(1)])
def test_an_estimator_that_was_fitted_in_single_precision_gets_it(server, tmp_path, estimator):
    rows = np.array([[1, 1], [30000001, 2], [31000000, 3]], "float32")
    method = "predict" if hasattr(estimator, "predict") else "transform"
    expected = getattr(serve(server, tmp_path, estimator.fit(rows)), method)(rows)
    check(server.predict("m", sent := [[1, 1], [30000001, 2], [31000000, 3]]), expected)
    if method == "predict":
        source = "import joblib\ndef model_fn(folder): return joblib.load(folder + '/model.joblib')"
        server.load("script", write_files(tmp_path, {"code/inference.py": source}))
        assert server.invoke("script", json=sent).json() == expected.tolist()
