"""On the invoke routes, the same rows give the same prediction or the same refusal in every format."""

import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.server.test_onnx import save
from tests.support.server import error_of

JSON, CSV = "application/json", "text/csv"
DTYPES = ("uint8", "uint16", "int64", "float16", "bfloat16", "float32", "bool")
ONNX_TYPES = {"int8": "int8", "uint64": "uint64", "float16": "float16", "float64": "double"}
NUMBERS = (
    0,
    1,
    7,
    -1,
    255,
    300,
    70000,
    2**31,
    2**40,
    1.0,
    0.5,
    -2.0,
    1e39,
    2.0**63,
    float("nan"),
    float("inf"),
)


@pytest.fixture(scope="module")
def served(start_lasting_server, models, oddities, tmp_path_factory):
    server, folder = (
        start_lasting_server("--multi-model", "--http-workers", 1),
        tmp_path_factory.mktemp("onnx"),
    )
    for dtype in DTYPES:
        server.load(f"tf-{dtype}", oddities / f"same_{dtype}")
    for dtype, name in ONNX_TYPES.items():
        graph = f"g ({name}[N,2] x) => ({name}[N,2] y) {{ y = Identity(x) }}"
        server.load(f"onnx-{dtype}", save(folder / dtype / "model.onnx", graph))
    for path in (models / "f3", models / "two", models / "ints", oddities / "first_byte", oddities / "total"):
        server.load(path.name, path)
    yield server
    server.stop()


def bodies(rows):
    np.save(npy := io.BytesIO(), np.array(rows))
    text = "\n".join(",".join(map(json.dumps, row)) for row in rows)
    return {
        "instances": (JSON, json.dumps({"instances": rows})),
        "bare": (JSON, json.dumps(rows)),
        "records": (JSON, json.dumps([{"x": row, "id": "a"} for row in rows])),
        "columns": (JSON, json.dumps({"inputs": {"x": rows, "id": "a"}})),
        "lines": ("application/jsonlines", "\n".join(map(json.dumps, rows))),
        "csv": (f"{CSV}; header=absent", text),
        "npy": ("application/x-npy", npy.getvalue()),
    }


def send(server, name, content_type, body):
    return server.invoke(name, data=body, headers={"Content-Type": content_type})


def outcome(reply):
    return repr(*reply.json().values()) if reply.ok else reply.status_code


@pytest.mark.parametrize("name", [f"tf-{each}" for each in DTYPES] + [f"onnx-{each}" for each in ONNX_TYPES])
@settings(max_examples=20)
@given(st.data())
def test_every_format_agrees_and_changes_no_value(served, name, data):
    width = data.draw(st.sampled_from([2, 2, 2, 2, 1, 3]))
    values = st.sampled_from([0, 1, data.draw(st.sampled_from(NUMBERS))])
    rows = data.draw(st.lists(st.lists(values, min_size=width, max_size=width), min_size=1, max_size=3))
    rows *= data.draw(st.sampled_from([1, 1, 700]))  # Large bodies take the quick readers.
    replies = {form: send(served, name, *body) for form, body in bodies(rows).items()}
    assert len(set(map(outcome, replies.values()))) == 1, {
        form: each.text[:200] for form, each in replies.items()
    }
    if (reply := replies["instances"]).ok:
        np.testing.assert_allclose(np.array(reply.json()["predictions"], float), rows, rtol=0.01)
    else:
        assert reply.status_code == 400


@pytest.mark.parametrize(
    ("name", "row", "shapes"),
    [
        ("f3", [1, 2], ("[-1, 3]", "[1, 2]")),
        ("f3", [1, 2, 3, 4], ("[-1, 3]", "[1, 4]")),
        ("total", [1, 2], ("[-1, 1]", "[1, 2]")),
    ],
)
def test_a_wrong_width_gets_both_shapes(served, name, row, shapes):
    for body in bodies([row]).values():
        assert all(each in error_of(send(served, name, *body), 400) for each in shapes)


def test_a_wrong_rank_is_refused_unless_the_answer_has_its_declared_shape(served):
    assert "[1, 3, 1]" in error_of(served.invoke("f3", json={"instances": [[[1], [2], [3]]]}), 400)


def test_tf_servings_own_route_keeps_its_rules(served):
    def predict(name, rows):
        return served.post(f"/v1/models/{name}:predict", json={"instances": rows})

    assert predict("tf-uint8", [[300, -1]]).json() == {"predictions": [[44, 255]]}
    assert predict("f3", [[1, 2]]).json() == {"predictions": [[3]]}
    start = "Failed to process element: 0 "
    assert error_of(predict("ints", ["a"]), 400).startswith(
        f"{start}of 'instances' list. Error: INVALID_ARGUMENT: JSON"
    )
    assert error_of(predict("ints", [{"nope": 1}]), 400) == (
        f"{start}key: nope of 'instances' list. Error: INVALID_ARGUMENT: "
        "JSON object: does not have named input: nope"
    )


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("f3", "1,2,3\n,,\n4,5,6", 2),
        ("f3", ",,\n4,5,6", 1),
        ("ints", '1\n""\n3', 2),
        ("ints", '1\n2\n""\n', 3),
        ("ints", 'x\n""\n""', 2),
        ("two", "a,b\n,\n1,2", 2),
    ],
)
def test_no_empty_row_shifts_the_answers(served, name, text, line):
    assert f"CSV line {line}, column 1" in error_of(send(served, name, CSV, text), 400)


@pytest.mark.parametrize(
    "text", [",\na,b\n3,1\n,\n,\n", "A,B\n3,1", "id,b,a\nx,1,3", ",a,b\n0,3,1", "a,b,c\n3,1,9"]
)
def test_a_table_as_people_save_it(served, text):
    assert send(served, "two", CSV, text).json() == {"predictions": [{"diff": 2, "sum": 4}]}


@pytest.mark.parametrize(
    ("name", "text", "rows"),
    [
        ("total", "id,x\n7,1", [[1]]),
        ("total", ",x\n0,1\n1,2", [[1], [2]]),
        ("f3", "x,x,x,id\n1,2,3,a", [[1, 2, 3]]),
        ("f3", "x,y,z\n1,2,3", [[1, 2, 3]]),
    ],
)
def test_a_header_picks_the_columns_of_a_lone_input(served, name, text, rows):
    assert send(served, name, CSV, text).json() == {"predictions": served.predict(name, rows)}


def test_null_an_empty_body_and_a_reply_that_is_not_text(served):
    assert "Write NaN" in error_of(served.invoke("f3", json=[[1, None, 3]]), 400)
    assert error_of(send(served, "f3", JSON, ""), 400) == "JSON Parse error: The document is empty."
    assert served.predict("first_byte", ["é", "e"]) == [{"b64": "ww=="}, "e"]


@pytest.mark.parametrize("name", ["weighted", "weighted_sum", "spread", "embedded"])
def test_one_value_in_each_row_gives_one_answer_for_any_number_of_rows(server, oddities, name):
    server.load("m", oddities / name)
    for count in (1, 2, 3, 4):
        numbers = range(1, count + 1)
        rows = [{"a": each, "b": [1, 10, 100]} if name.startswith("weighted") else each for each in numbers]
        expected = [
            each * 111 if name == "weighted_sum" else [each, each * 10, each * 100] for each in numbers
        ]
        assert server.invoke("m", json={"instances": rows}).json() == {"predictions": expected}
