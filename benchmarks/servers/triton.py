"""Triton's server and Python backend, from the PyTriton wheel."""

import os
import shutil
import sysconfig
from pathlib import Path
from typing import ClassVar

from benchmarks.models import Model
from benchmarks.servers.base import OpenInferenceServer
from benchmarks.servers.environments import Environment
from benchmarks.workspace import SERVED

_CONFIG = """
backend: "python"
input { name: "x" data_type: TYPE_FP32 dims: -1 }
output { name: "y" data_type: TYPE_FP32 dims: -1 }
instance_group { count: 1 kind: KIND_CPU }
"""


class Triton(OpenInferenceServer):
    name = "triton"
    # Its backend fails on NumPy 2.
    environment: ClassVar[Environment] = Environment(
        name, "nvidia-pytriton==0.7.0", "numpy==1.26.4", "tensorflow-cpu==2.20.0", borrows=True
    )

    def _start(self) -> None:
        packages = self.environment.packages
        home = packages / "pytriton" / "tritonserver"
        stub = home / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub"
        shutil.copy(stub, home / "backends" / "python")
        (self.folder / "models").mkdir()
        libraries = [sysconfig.get_config_var("LIBDIR"), str(packages / "nvidia_pytriton.libs")]
        self._spawn(
            [
                home / "bin" / "tritonserver",
                f"--model-repository={self.folder / 'models'}",
                f"--backend-directory={home / 'backends'}",
                "--model-control-mode=explicit",
                "--disable-auto-complete-config",
                "--http-address=127.0.0.1",
                f"--http-port={self.port}",
                "--log-info=false",
                *(f"--allow-{each}=false" for each in ("grpc", "metrics", "sagemaker", "vertex-ai")),
            ],
            self._probe("/v2/health/ready"),
            LD_LIBRARY_PATH=os.pathsep.join(libraries),
            PATH=f"{self.environment.bin}{os.pathsep}{os.environ['PATH']}",
        )

    def _lay_out(self, model: Model, folder: Path) -> None:
        (folder / "config.pbtxt").write_text(_CONFIG)
        (folder / "1").mkdir()
        super()._lay_out(model, folder / "1")
        shutil.copy(SERVED / "triton_model.py", folder / "1" / "model.py")
