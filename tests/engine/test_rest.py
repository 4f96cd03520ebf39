"""TF Serving's REST API on the tests' own models, so that its rules are checked in any clone."""

import json

import pytest

from mms.core.errors import Error
from mms.core.tfs_routes import parse_route
from mms.protocols.tf_serving import rest
from tests.engine.embedded import model, new_engine


@pytest.fixture(scope="module")
def post(models):
    engine = new_engine(
        model(models / "half", "half", {"stable": 1}),
        model(models / "versions", "versions", {"stable": 1}, all={}),
        *(model(models / name, name) for name in ("two", "f3", "lookup")),
        allow_version_labels_for_unavailable_models=True,
    )

    def post(path, body):
        try:
            return 200, json.loads(rest.serve(engine, parse_route("POST", f"/v1/models/{path}"), body, None))
        except Error as error:
            return error.status, error.message

    return post


def examples(members, signature="regress"):
    return f'{{"signature_name": "{signature}", {members}}}'.encode()


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("versions:predict", b'{"instances": [0]}', [2]),
        ("versions/labels/stable:predict", b'{"instances": [0]}', [1]),
        ("half:predict", b'{"inputs": []}', []),
        ("half:predict", b'{"instances": [2]} {"instances": [4]}', [3]),
        ("two:predict", b'{"instances": [{"b": 1, "a": 3}]}', [{"sum": 4, "diff": 2}]),
        ("two:predict", b'{"inputs": {"a": [3], "b": [1], "c": "spare"}}', {"sum": [4], "diff": [2]}),
        ("lookup:predict", b'{"instances": ["banana", {"b64": "YXBwbGU="}, "kiwi"]}', [1, 0, -1]),
        ("half/labels/stable:regress", examples('"examples": [{"x": 2.0}, {"x": [4.0]}]'), [3, 4]),
        ("half:classify", examples('"examples": [{"x": 2.0}]', "classify"), [[["half", 3]]]),
    ],
)
def test_a_request_gets_its_answer(post, path, body, expected):
    status, reply = post(path, body)
    assert status == 200, reply
    assert list(reply.values()) == [expected]


def test_a_declared_shape_is_left_to_the_kernels(post):
    assert post("f3:predict", b'{"instances": [[1, 2]]}') == (200, {"predictions": [[3]]})


def test_context_is_shared_by_the_examples(post):
    body = examples('"context": {"x": 4.0}, "examples": [{}, {"other": [true, 1], "s": {"b64": "aGk="}}]')
    assert post("half:regress", body) == (200, {"results": [4, 4]})


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("two:predict", b'{"inputs": {"a": [1, 2], "b": [1, 2, 3]}}', 400, "Incompatible shapes"),
        ("half:classify", b'{"examples": [{"x": 2.0}]}', 400, "No classification inputs found"),
        ("half/labels/no:regress", examples('"examples": [{"x": 2.0}]'), 400, "label: no"),
        ("half/versions/0:regress", examples('"examples": [{"x": 2.0}]'), 404, "Specific(half, 0)"),
    ],
)
def test_a_refusal_names_its_cause(post, path, body, status, message):
    got, text = post(path, body)
    assert got == status
    assert message in text


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ('"instances": [1]', "'examples' is expected"),
        ('"examples": []', "at least one example"),
        ('"examples": [1]', "must be JSON object"),
        ('"examples": [{"x": 2}]', "Data types don't match"),
        ('"examples": [{"x": [1.0, 2]}]', "mixes"),
        ('"examples": [{"x": [[1.0]]}]', "can only hold"),
        ('"examples": [{"x": null}]', "can only hold"),
        ('"examples": [{"x": 9223372036854775808}]', "not of expected type: int64"),
        ('"examples": [{"\\ud800": 1}]', "not valid UTF-8"),
    ],
)
def test_bad_examples_are_refused(post, members, message):
    status, text = post("half:regress", examples(members))
    assert status == 400
    assert message in text
