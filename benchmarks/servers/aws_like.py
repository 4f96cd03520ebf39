"""What AWS's TensorFlow container does with a script: falcon on gevent, then `requests.post`."""

from collections.abc import Sequence

from benchmarks.models import Model
from benchmarks.processes import free_port
from benchmarks.servers.falcon_echo import FalconServer
from benchmarks.traffic import call
from mms.system.processes import python_command


class AwsLike(FalconServer):
    name = "aws-like"

    def _serve(self, models: Sequence[Model]) -> None:
        (model,) = models
        assert model.saved_model
        port = free_port()
        url = f"http://127.0.0.1:{port}/v1/models/default"
        flags = ["--host=127.0.0.1", f"--port={free_port()}", f"--rest_api_port={port}"]
        engine = python_command("mms", "engine", *flags, f"--model_base_path={model.saved_model.parent}")
        self._spawn(engine, lambda: call("GET", f"{url}/metadata"))
        self._spawn_gunicorn(f"create('{url}:predict')")
        self.traffic(model).once()
