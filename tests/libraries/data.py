"""Small tables to train on, and the ways in which clients send one."""

import json

import numpy as np
import pandas as pd

_RANDOM = np.random.default_rng(0)
NUMBERS = pd.DataFrame(_RANDOM.normal(size=(90, 3)).round(2), columns=["age", "Net Income", "score"])
MIXED = NUMBERS.assign(zip=_RANDOM.choice(["01234", "1234", "98765"], 90))
CLASSES = (NUMBERS["age"] > 0).astype(int) + (NUMBERS["score"] > 0.5)
NAMES = np.array(["low", "middle", "high"])[CLASSES]
AMOUNTS = NUMBERS["age"] * 2 + (MIXED["zip"] == "01234") * 10


def requests_of(frame):
    """Named columns come in another order, beside one that the model does not know."""
    other = frame[frame.columns[::-1]].assign(id="a")
    rows = json.loads(frame.to_json(orient="values"))
    records = json.loads(other.to_json(orient="records"))
    csv = {"Content-Type": "text/csv"}
    return {
        "rows": {"json": {"instances": rows}},
        "bare rows": {"json": rows},
        "records": {"json": {"instances": records}},
        "bare records": {"json": records},
        "columns": {"json": {"inputs": {name: [each[name] for each in records] for name in other}}},
        "dataframe_split": {"json": {"dataframe_split": json.loads(other.to_json(orient="split"))}},
        "dataframe_records": {"json": {"dataframe_records": records}},
        "lines": {
            "data": other.to_json(orient="records", lines=True),
            "headers": {"Content-Type": "application/jsonlines"},
        },
        "CSV": {"data": other.to_csv(index=False), "headers": csv},
        "CSV with an index": {"data": other.to_csv(), "headers": csv},
        "CSV from a spreadsheet": {
            "data": other.rename(columns=str.upper).to_csv(index=False, sep=";", decimal=","),
            "headers": csv,
        },
        "CSV without a header": {"data": frame.to_csv(index=False, header=False), "headers": csv},
    }


def check_all_forms(server, name, frame, expected):
    for form, request in requests_of(frame).items():
        reply = server.invoke(name, **request)
        assert reply.ok, (form, reply.text)
        check(reply.json()["predictions"], expected, form)


def check(found, expected, form=""):
    if np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, err_msg=form)
    else:
        assert found == np.asarray(expected).tolist(), form
