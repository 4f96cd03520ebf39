import contextlib
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from google.protobuf import text_format

from mms.core.errors import Code
from mms.core.signature import DEFAULT_SIGNATURE, TensorSpec
from mms.protocols.tf_serving import tensor_proto
from mms.protocols.tf_serving.protos import saved_model_pb2
from mms.tensors.batching import BatchPolicy
from mms.tensors.model_set import Servable
from tests.engine.embedded import failure, floats, load, publish


def predict(servable, inputs, deadline=None):
    (output,) = servable.run(DEFAULT_SIGNATURE, inputs, deadline).values()
    return output


@contextlib.contextmanager
def edited(model, base_path):
    """Copy a model to `base_path`, with the changes that the block makes to its MetaGraph."""
    file = publish(model / "1", base_path / "1") / "saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    yield saved.meta_graphs[0]
    file.write_bytes(saved.SerializeToString())


def test_tf1_export(models):
    assert predict(load(models / "tf1"), floats(1, 2)).tolist() == [4, 7]


def test_keras_export_equals_tensorflow(models):
    servable = load(models / "conv")
    assert servable.signatures[DEFAULT_SIGNATURE].inputs == {"x": TensorSpec("float32", (-1, 8, 8, 3))}
    output = predict(servable, {"x": np.load(models / "conv/input.npy")})
    np.testing.assert_allclose(output, np.load(models / "conv/output.npy"), rtol=1e-5)


def test_assets_fill_tables(models):
    assert predict(load(models / "lookup"), {"x": np.array([b"cherry", b"?"], object)}).tolist() == [2, -1]


def test_text_format_export(models, tmp_path):
    file = publish(models / "tf1/1", tmp_path / "1") / "saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    file.with_suffix(".pbtxt").write_text(text_format.MessageToString(saved))
    file.unlink()
    assert predict(load(tmp_path), floats(1)).tolist() == [4]


def test_a_default_stands_in_for_a_missing_input(models, tmp_path):
    with edited(models / "tf1", tmp_path) as meta_graph:
        tensor_proto.fill(meta_graph.signature_def[DEFAULT_SIGNATURE].defaults["x"], floats(2)["x"])
    assert predict(load(tmp_path), {}).tolist() == [7]


def test_the_graph_outranks_the_type_that_a_signature_declares(models, tmp_path):
    with edited(models / "tf1", tmp_path) as meta_graph:
        meta_graph.signature_def[DEFAULT_SIGNATURE].inputs["x"].dtype = "DT_STRING"
    assert predict(load(tmp_path), floats(1)).tolist() == [4]


def test_upstream_exports(conformance):
    folder = conformance / "models"
    assert predict(load(folder / "half_plus_three"), floats(2, 4)).tolist() == [4, 5]
    assert predict(load(folder / "half_plus_two_tf2_cpu"), {}).tolist() == [2]  # x has a default.
    counter = load(folder / "counter")
    assert [counter.run("incr_counter", {})["output"] for _ in range(2)] == [1, 2]
    assert failure(load, folder / "bad_half_plus_two").code is Code.NOT_FOUND


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (3, 2), (300, 200)])
def test_arrays_of_any_shape_and_layout_pass_through(models, shape):
    numbers = np.arange(np.prod(shape), dtype=np.int64).reshape(shape).T
    np.testing.assert_array_equal(predict(load(models / "ints"), {"x": numbers}), numbers, strict=True)
    words = np.fromiter((b"\xff\0" * (n % 40) for n in numbers.flat), object).reshape(shape)
    np.testing.assert_array_equal(predict(load(models / "strings"), {"x": words}), words, strict=True)


@pytest.mark.parametrize("size", [3, 100_000])
def test_arrays_share_no_memory_with_variables(oddities, size):
    servable = load(oddities / "memory")
    first = floats(*[1] * size)
    servable.run("swap", first)
    first["x"][:] = 8
    servable.run("peek", {})["y"][:] = 9
    assert set(servable.run("swap", floats(*[2] * size))["y"]) == {1}


@pytest.mark.parametrize(
    ("model", "tensor"),
    [("strings", np.array([b"x" * 2**20], object)), ("ints", np.zeros(2**17, np.int64))],
)
def test_runs_leak_no_tensors(models, model, tensor):
    servable, process = load(models / model), psutil.Process()
    predict(servable, {"x": tensor})
    before = process.memory_info().rss
    for _ in range(200):
        predict(servable, {"x": tensor})
    assert process.memory_info().rss - before < 50 * 2**20


@pytest.mark.parametrize("batching", [None, BatchPolicy(max_size=4, delay_s=0.001)])
def test_threads_get_their_own_answers(models, batching):
    servable = Servable("m", 1, load(models / "half").runtime, batching)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: predict(servable, floats(n)).item(), range(400)))
    assert answers == [n / 2 + 2 for n in range(400)]


def test_deadline_stops_a_loop(models):
    servable = load(models / "spin")
    error = failure(predict, servable, {"x": np.array([2**60])}, time.monotonic() + 0.2)
    assert error.code is Code.DEADLINE_EXCEEDED
    assert predict(servable, {"x": np.array([3])}).tolist() == [3]


def test_failed_allocation_is_resource_exhausted(oddities):
    assert failure(load(oddities / "memory").run, "huge", floats(1)).code is Code.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("kept", [0, 0.5])
def test_truncated_graph_is_refused(models, tmp_path, kept):
    file = publish(models / "half/1", tmp_path / "1") / "saved_model.pb"
    os.truncate(file, int(file.stat().st_size * kept))
    assert "truncated" in failure(load, tmp_path).message


def test_missing_weights_are_refused(models, tmp_path):
    (publish(models / "half/1", tmp_path / "1") / "variables/variables.data-00000-of-00001").unlink()
    assert "variables.data" in failure(load, tmp_path).message


def test_missing_variables_folder_is_refused(models, tmp_path):
    shutil.rmtree(publish(models / "half/1", tmp_path / "1") / "variables")
    assert "variables.index" in failure(load, tmp_path).message


def test_wrong_tags_list_the_right_ones(models):
    assert "it has [['serve']]" in failure(load, models / "half", saved_model_tags="train").message


def test_untracked_keras_variables_point_to_export(oddities):
    assert "model.export(" in failure(load, oddities / "untracked").message


@pytest.mark.parametrize("name", ["nothing:0", "x:5", "x:-1", "x:y", ""])
def test_signature_with_a_wrong_tensor_is_an_error(models, tmp_path, name):
    with edited(models / "tf1", tmp_path) as meta_graph:
        meta_graph.signature_def[DEFAULT_SIGNATURE].outputs["y"].name = name
    assert "not found in the graph" in failure(predict, load(tmp_path), floats(1)).message


def test_missing_op_is_named(models, tmp_path):
    with edited(models / "versions", tmp_path) as meta_graph:
        for function in meta_graph.graph_def.library.function:
            for node in function.node_def:
                node.op = node.op.replace("AddV2", "Unheard")
    assert "Op type not registered: Unheard." in failure(load, tmp_path).message


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs a C compiler")
def test_ops_come_from_an_installed_package(models, tmp_path, monkeypatch):
    with edited(models / "tf1", tmp_path) as meta_graph:
        meta_graph.graph_def.node.add(name="passed", op="PassAlong", input=["x"])
        meta_graph.signature_def[DEFAULT_SIGNATURE].outputs["y"].name = "passed:0"
    assert "PassAlong" in failure(load, tmp_path).message

    package = tmp_path / "lib/tensorflow_text"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("raise ImportError('only its libraries are needed')")
    # Linking to TensorFlow's library takes many seconds, and an empty one of the same name records the same.
    stub = tmp_path / "libtensorflow_framework.so.2"
    subprocess.run(["cc", "-shared", "-xc", os.devnull, f"-Wl,-soname,{stub.name}", "-o", stub], check=True)
    build = ["cc", "-shared", "-fPIC", Path(__file__).with_name("custom_op.c"), "-o", package / "_ops.so"]
    subprocess.run([*build, "-Wl,--no-as-needed", stub], check=True)
    monkeypatch.syspath_prepend(package.parent)
    assert predict(load(tmp_path), floats(5)).tolist() == [5]


FORK_AND_IMPORT = """
import os, sys, psutil, numpy as np
from mms.protocols.tf_serving import protos
from mms.protocols.tf_serving import tensor_proto
assert not any("libtensorflow" in each.path for each in psutil.Process().memory_maps())

import grpc
from mms.engine.manager import Manager
from mms.instance.runtimes.tensorflow import preload
from mms.engine.grpc_server import serve_grpc
from mms.engine.config import server_config
from mms.engine.flags import Flags
preload()
assert psutil.Process().num_threads() == 1 and "tensorflow" not in sys.modules
if os.fork():
    sys.exit(os.wait()[1] != 0)

engine = Manager(Flags(model_name="m", model_base_path=sys.argv[1]))
engine.load(server_config(engine.flags))
server = serve_grpc(engine, [sys.argv[2]], 2)

import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc
assert sys.modules["tensorflow.core"].framework.tensor_pb2.TensorProto is protos.tensor_pb2.TensorProto
request = predict_pb2.PredictRequest(model_spec={"name": "m"})
request.inputs["x"].CopyFrom(tf.make_tensor_proto(tf.add([1.0, 3.0], 1)))
stub = prediction_service_pb2_grpc.PredictionServiceStub(grpc.insecure_channel(sys.argv[2]))
assert tf.make_ndarray(stub.Predict(request).outputs["y"]).tolist() == [3, 4]
server.stop(None)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="templates fork only on Linux")
@pytest.mark.heavy
def test_forked_child_serves_and_can_import_tensorflow(models, tmp_path):
    command = [sys.executable, "-c", FORK_AND_IMPORT, models / "half", f"unix:{tmp_path}/s"]
    result = subprocess.run(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}, check=False)
    assert result.returncode == 0
