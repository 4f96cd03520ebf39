"""Servers and loads that the whole folder shares. A test loads further models under names of its own."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.released.models import save_all
from tests.support.server import Server
from tests.support.system import MMS, free_ports

# The single-model server is set up by variables, whose effects its replies then show.
VARIABLES = {
    "SAGEMAKER_TFS_DEFAULT_MODEL_NAME": "versions",
    "SAGEMAKER_BATCH_STRATEGY": "MULTI_RECORD",
    "SAGEMAKER_MAX_CONCURRENT_TRANSFORMS": "3",
    "SAGEMAKER_MAX_PAYLOAD_IN_MB": "6",
    "MMS_MAX_WORKER": "2",
}


@pytest.fixture(scope="package")
def new_folder(tmp_path_factory):
    """Makes folders whose paths are masked in replies."""
    return lambda: tmp_path_factory.mktemp("released")


@pytest.fixture(scope="package")
def saved(new_folder):
    return save_all(new_folder())


@pytest.fixture(scope="package")
def child_engine(new_folder):
    """The variables that make a server run `mms engine` in the place of TF Serving's binary."""
    binary = new_folder() / "tensorflow_model_server"
    binary.write_text(f'#!/bin/sh\nexec "{MMS}" engine --host=127.0.0.1 "$@"\n')
    binary.chmod(0o755)
    return {"MMS_ENGINE": "binary", "MMS_ENGINE_BINARY": str(binary)}


@contextlib.contextmanager
def _serving(folder, *flags, env):
    (grpc_port,) = free_ports(1)
    server = Server(
        folder, [*flags, "--http-workers", 1, "--grpc-port", grpc_port], env | {"MMS_DEVICE": "cpu"}
    )
    server.grpc_port = grpc_port
    try:
        server.wait_until_healthy()
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="package")
def multi(new_folder, saved):
    """A multi-model server with the embedded engine, and each saved model as tf-NAME or onnx-NAME."""
    folder = new_folder()
    with _serving(folder, "--multi-model", env={"MMS_MODEL_ROOT": str(folder.parent)}) as server:
        with ThreadPoolExecutor(4) as pool:
            list(
                pool.map(lambda each: server.load(f"{each.parent.name}-{each.name}", each), saved.glob("*/*"))
            )
        yield server


@pytest.fixture(scope="package")
def single(new_folder, saved, child_engine):
    """A single-model server, whose one child engine has every SavedModel under its own name."""
    with _serving(new_folder(), saved / "tf", env=child_engine | VARIABLES) as server:
        yield server


@pytest.fixture(params=["embedded", "child", "onnx"])
def runtime(request):
    """The runtime's name, its server, and the prefix of its models' names."""
    server = request.getfixturevalue("single" if request.param == "child" else "multi")
    return request.param, server, {"embedded": "tf-", "child": "", "onnx": "onnx-"}[request.param]


@pytest.fixture(scope="package")
def _empty(new_folder, child_engine):
    folder = new_folder()
    store = save_all(new_folder()) / "onnx"
    flags = ("--store", store, "--model-root", folder.parent)
    with _serving(folder, *flags, env=child_engine) as server:
        yield server


@pytest.fixture
def empty(_empty):
    """A multi-model server with child engines and a store of ONNX models, emptied after each test."""
    yield _empty
    _empty.unload_all()
