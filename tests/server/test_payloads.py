"""Payloads and batching through the server, on the embedded engine and on a TF Serving child."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.payloads.test_formats import npy
from tests.server.test_binary import install
from tests.support.server import error_of
from tests.support.system import MMS

CSV, NPY = "text/csv", "application/x-npy"


@pytest.fixture(scope="module", params=["embedded", "child"])
def invoke(request, start_lasting_server, tmp_path_factory, models):
    """Calls one of the small models, all served by one batching instance."""
    env = {"SAGEMAKER_TFS_ENABLE_BATCHING": "true"}
    if request.param == "child":
        env |= install(tmp_path_factory.mktemp("bin"), f'exec "{MMS}" engine --host=127.0.0.1 "$@"')
    server = start_lasting_server(models, env=env)

    def invoke(name, data=None, content_type=None, accept=None, **options):
        headers = {"Content-Type": content_type, "Accept": accept}
        headers["X-Amzn-SageMaker-Custom-Attributes"] = f"tfs-model-name={name}"
        return server.post("/invocations", data=data, headers=headers, **options)

    yield invoke
    server.stop()


def predictions(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["predictions"]


def test_text_follows_the_signature(invoke):
    assert predictions(invoke("f3", "1.0,2.0,5.0", CSV)) == [[8]]
    assert predictions(invoke("f3", "[1,2,5]", "application/x-www-form-urlencoded")) == [[8]]
    assert predictions(invoke("strings", '007\n"a,b"', CSV)) == ["007", "a,b"]
    assert predictions(invoke("ints", "9007199254740993")) == [2**53 + 1]
    assert invoke("two", "b;a\n1;3\n2;5,5\n0;0", CSV, CSV).text == "2.0,4.0\n3.5,7.5\n0.0,0.0\n"


def test_many_csv_rows_and_one_bad_row(invoke):
    rows = "1,2,3\n" * 100_000
    assert invoke("f3", rows, CSV, CSV).text == "6.0\n" * 100_000
    assert "line 100001" in error_of(invoke("f3", rows + "1,x,3", CSV), 400)


def test_many_json_lines_and_one_bad_line(invoke):
    lines = "[1,2,3]\n" * 50_000
    assert predictions(invoke("f3", lines, "application/jsonlines")) == [[6]] * 50_000
    assert "element: 50000" in error_of(invoke("f3", lines + "[1,2]", "application/jsonlines"), 400)


def test_arrays(invoke, models):
    image = np.random.default_rng(0).integers(0, 256, (633, 1333, 3), np.uint8)
    result = np.load(io.BytesIO(invoke("half", npy(image), NPY, NPY).content))
    assert np.array_equal(result, image / 2 + 2)
    images, expected = (np.load(models / "conv" / name) for name in ("input.npy", "output.npy"))
    assert np.allclose(predictions(invoke("conv", npy(images[0]), NPY)), expected[:1], atol=1e-5)
    np.savez(buffer := io.BytesIO(), a=[3], b=[1])
    assert predictions(invoke("two", buffer.getvalue(), NPY)) == [{"diff": 2, "sum": 4}]
    assert np.load(io.BytesIO(invoke("half", "2", CSV, NPY).content)).dtype == np.float32


def test_a_wrong_shape_is_explained(invoke):
    for body, content_type in (("1,2,3", CSV), (npy(np.ones((1, 3))), NPY)):
        message = error_of(invoke("conv", body, content_type), 400)
        assert "[-1, 8, 8, 3]" in message
        assert "[1, 3]" in message


def test_raw_bytes_need_a_string_input(invoke):
    assert predictions(invoke("length", b"\xff\xd8\0\0", "image/jpeg")) == [4]
    assert "handler" in error_of(invoke("conv", b"\xff\xd8", "image/jpeg"), 415)
    assert error_of(invoke("half", "1", "a/b"), 415) == "Unsupported Media Type: a/b"


def test_forms(invoke):
    assert predictions(invoke("two", {"a": "3", "b": "[1]"})) == [{"diff": 2, "sum": 4}]
    assert predictions(invoke("f3", files={"file": ("rows.csv", "1,2,3")})) == [[6]]
    assert predictions(invoke("length", files=[("x", ("a.jpg", b"\xff\0")), ("x", ("b", b"abc"))])) == [2, 3]
    assert "['a', 'b']" in error_of(invoke("two", {"a": "3", "c": "1"}), 400)


def test_batched_results_equal_unbatched_ones(server, models):
    server.load("alone", models / "conv")
    server.load("batched", models / "conv", batch_size=4, max_batch_delay=20)
    shapes = [(1, 8, 8, 3), (2, 8, 8, 3), (9, 8, 8, 3), (1, 5, 5, 2), (1, 3)] * 6
    rng = np.random.default_rng(0)
    bodies = [{"instances": rng.random(shape).tolist()} for shape in shapes]
    with ThreadPoolExecutor(10) as pool:
        alone, batched = (
            list(pool.map(lambda body, name=name: server.invoke(name, json=body), bodies))
            for name in ("alone", "batched")
        )
    assert [reply.ok for reply in batched] == [True, True, True, False, False] * 6
    for one, other in zip(alone, batched, strict=True):
        assert one.status_code == other.status_code
        assert not one.ok or np.allclose(predictions(one), predictions(other), atol=1e-5)
