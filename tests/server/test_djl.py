"""Handlers of DJL Serving's Python engine."""

import io

import numpy as np
import pytest

from tests.released.models import save_adder
from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import ROOT, wait_for

EVALUATING = """
    import pathlib
    from djl_python import Input, Output
    from djl_python.outputs import Output as Same
    from djl_python.encode_decode import decode, encode
    def converted(inputs):
        data = decode(inputs, inputs.get_property("content-type"))["inputs"]
        encode(output := Output(), [{"got": each} for each in data], inputs.get_property("accept"))
        return output
    def broken():
        yield 1
        raise ValueError("cut short")
    def run(inputs):
        global loaded_with
        if inputs.is_empty():
            loaded_with = inputs.get_properties()
            return None
        return eval(inputs.get_property("x-do"))
"""
PROPERTIES = """
    # Java's own syntax.
    engine = Python
    option.entryPoint: app.py
    option.handler=run
    option.greeting=gr\\u00fc\\u00df \\
        dich
    minWorkers=2
"""


@pytest.fixture(scope="module")
def do(_shared_server, tmp_path_factory):
    folder = write_files(
        tmp_path_factory.mktemp("djl"), {"app.py": EVALUATING, "serving.properties": PROPERTIES}
    )
    _shared_server.load("djl", folder)
    assert len(_shared_server.workers("djl")) == 2

    def do(expression, headers=None, **options):
        return _shared_server.post(
            "/predictions/djl", headers={"X-Do": expression, **(headers or {})}, **options
        )

    return do


def test_options_reach_the_first_call_and_headers_the_others(do):
    first = do("Output().add(loaded_with)").json()
    assert (first["greeting"], first["device_id"], "model_dir" in first) == ("grüß dich", "-1", True)
    custom = {"X-Amzn-SageMaker-Custom-Attributes": "a=b; c=d"}
    assert do("Output().add(inputs.get_property('C'))", custom).text == "d"
    assert "cannot choose" in error_of(do("None", {"Handler": "eval"}), 400)


def test_the_content_is_read_by_its_type(do):
    keys = "Output().add(inputs.get_content().get_keys())"
    assert do(keys, params={"q": 1}).json() == ["q", "data"]
    assert do(keys, files={"a": b"1", "b": b"2"}).json() == ["a", "b"]
    echo = "Output().add(inputs.get_data())"
    assert do(echo, json={"a": "é"}).json() == {"a": "é"}
    assert do(echo, {"Content-Type": "text/plain"}, data="é".encode("utf-16")).content == "é".encode()
    assert do("Output().add(inputs.get_as_csv())", {"Content-Type": "text/csv"}, data="a,b\n1,2").json() == [
        {"a": "1", "b": "2"}
    ]
    np.savez(packed := io.BytesIO(), np.arange(3))
    as_list = do(
        "Output().add_as_numpy(inputs.get_data())", {"Content-Type": "tensor/npz"}, data=packed.getvalue()
    )
    assert do(echo, {"Content-Type": "tensor/ndlist"}, data=as_list.content).json() == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("application/json", '{"inputs": ["a"]}', '[{"got": "a"}]'),
        ("text/csv", "inputs\na\nb", "got\r\na\r\nb\r\n"),
    ],
)
def test_djls_own_codecs(do, kind, body, expected):
    reply = do("converted(inputs)", {"Content-Type": kind, "Accept": kind}, data=body)
    assert (reply.text, reply.headers["Content-Type"]) == (expected, kind)


@pytest.mark.parametrize(
    ("expression", "status", "text"),
    [
        ("None", 204, ""),
        ("1 / 0", 424, '"error": "ZeroDivisionError'),
        ("'text'", 424, "must return an Output, not str"),
        ("Output().error('no', 400)", 400, '{"code": 400, "message": "prediction failure", "error": "no"}'),
        ("bytearray(10**15)", 507, "Memory exhausted"),
        ("Output().add_stream_content(broken())", 200, '{"outputs": 1}\ncut short'),
        ("Output().add_stream_content('ab', None)", 200, "ab"),
    ],
)
def test_outcomes(do, expression, status, text):
    reply = do(expression)
    assert (reply.status_code, text in reply.text) == (status, True), reply.text


def test_properties_are_headers_and_finalize_runs_afterwards(do, tmp_path):
    reply = do(
        f"Output().add_property('X-A', 'b').finalize(pathlib.Path.touch, pathlib.Path('{tmp_path}/done'))"
    )
    assert reply.headers["X-A"] == "b"
    wait_for((tmp_path / "done").exists)


def test_a_batch_is_one_call(_shared_server, tmp_path, pool):
    source = """
        from djl_python import Output
        def handle(inputs):
            output = Output()
            for index, each in reversed(list(enumerate(inputs.get_batches()))):
                output.add([each.get_data(), inputs.get_batch_size()], batch_index=index)
            return output
    """
    files = {"model.py": source, "serving.properties": "batch_size=3\nmax_batch_delay=20000"}
    _shared_server.load("batched", write_files(tmp_path, files))
    replies = pool.map(lambda each: _shared_server.invoke("batched", json=each).json(), "abc")
    assert list(replies) == [[each, 3] for each in "abc"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"serving.properties": "engine=Python\noption.rolling_batch=vllm"}, "option.rolling_batch"),
        (
            {"model.py": "import djl_python.streaming_utils\nhandle = print"},
            "only these modules: encode_decode",
        ),
        ({"serving.properties": "engine=MPI", "model.py": ""}, "engine=MPI"),
        ({"serving.properties": "option.model_id=gpt2"}, "djl_python.huggingface"),
        ({"serving.properties": "engine=Python\nminWorkers=x", "model.py": ""}, "minWorkers in serving"),
        (
            {"model.py": "from djl_python import Output\nhandle = lambda _: Output().error('no licence')"},
            "no licence",
        ),
    ],
)
def test_what_cannot_run_is_refused_by_name(_shared_server, tmp_path, files, cause):
    assert cause in _shared_server.try_load("refused", write_files(tmp_path, files)).json()["error"]


def test_other_readings_stay_and_other_models_do_not_see_the_package(_shared_server, tmp_path):
    source = "import sys\ndef handle(data, context): return data and ['djl_python' in sys.modules]"
    files = {"model.py": source, "serving.properties": "engine=Python"}
    _shared_server.load("two-arguments", write_files(tmp_path / "a", files))
    assert _shared_server.invoke("two-arguments", json=1).json() is False

    save_adder(tmp_path / "b/model.onnx", 1)
    write_files(
        tmp_path / "b", {"model.py": "from djl_python import Output\nhandle = lambda _: Output().add('own')"}
    )
    _shared_server.load("file", tmp_path / "b")
    _shared_server.load("code", tmp_path / "b", handler="model.py")
    assert "set handler=model.py" in _shared_server.describe("file")["notes"][0]
    assert (_shared_server.predict("file", [1]), _shared_server.invoke("code").text) == ([2], "own")


def test_the_example(_shared_server):
    _shared_server.load("example", ROOT / "handlers/djl_stream")
    assert (
        _shared_server.invoke("example", json={"text": "a b"}).text == '{"outputs": "A"}\n{"outputs": "B"}\n'
    )
    assert _shared_server.workers("example")[0]["startMode"] == "template"


def test_djls_decoder_reads_an_npy_file(do):
    np.save(body := io.BytesIO(), np.arange(2))
    assert do(
        "converted(inputs)",
        {"Content-Type": "application/x-npy", "Accept": "application/json"},
        data=body.getvalue(),
    ).json() == [{"got": [0, 1]}]


def test_a_caller_gets_no_text_or_header_of_another_in_its_batch(_shared_server, tmp_path, pool):
    source = """
        from djl_python import Output
        from djl_python.encode_decode import encode
        def handle(inputs):
            output = Output().add_property("content-type", "text/plain")
            for index, each in enumerate(inputs.get_batches() if inputs.is_batch() else ()):
                if (user := each.get_data()) == "secret":
                    return Output().error(f"cannot read {user}")
                encode(output, [{"user": user}], each.get_property("Accept"))
                output.add_property(f"batch_{index}_user", user)
            return output
    """
    files = {"model.py": source, "serving.properties": "batch_size=2\nmax_batch_delay=20000"}
    _shared_server.load("private", write_files(tmp_path, files))

    def ask(user, accept="application/json"):
        return _shared_server.invoke("private", json=user, headers={"Accept": accept})

    replies = pool.map(ask, "ab", ("text/csv", "application/json"))
    assert [(each.headers["user"], each.headers["Content-Type"]) for each in replies] == [
        ("a", "text/csv"),
        ("b", "application/json"),
    ]
    replies = list(pool.map(ask, ("secret", "b")))
    assert [(each.status_code, "secret" in each.text) for each in replies] == [(424, False)] * 2
    wait_for(lambda: "cannot read secret" in _shared_server.log)


def test_variables_give_the_options_their_defaults(start_server, tmp_path):
    variables = {"ENTRYPOINT": "app.py", "HANDLER": "run", "TASK": "007", "SIZE": "1", "MODEL_ID": "s3://b/w"}
    server = start_server("--multi-model", env={f"OPTION_{key}": value for key, value in variables.items()})
    server.load(
        "m", write_files(tmp_path / "m", {"app.py": EVALUATING, "serving.properties": "option.size=2"})
    )
    first = server.invoke("m", headers={"X-Do": "Output().add(loaded_with)"}).json()
    assert (first["task"], first["size"]) == ("007", "2")
    assert "does not download" in server.describe("m")["notes"][0]

    refusal = server.try_load("other", write_files(tmp_path / "other", {"model.py": EVALUATING}))
    assert "OPTION_ENTRYPOINT has the entry point 'app.py'" in error_of(refusal, 400)

    save_adder(tmp_path / "onnx/model.onnx", 1)
    server.load("onnx", tmp_path / "onnx")
    assert server.predict("onnx", [1]) == [2]
    empty = write_files(tmp_path / "empty", {"serving.properties": "minWorkers=1"})
    assert "entry point" not in server.try_load("empty", empty).text
