"""A peer's own virtual environment."""

import importlib.metadata
import subprocess
import sys
import sysconfig
from pathlib import Path

from benchmarks.workspace import WORKSPACE, Failure


class Environment:
    def __init__(self, name: str, *requirements: str, borrows: bool = False) -> None:
        """If it `borrows`, what it lacks comes from this environment, so that all run the same libraries."""
        self._borrows = borrows
        self._folder = WORKSPACE / "envs" / name
        self._requirements = requirements
        self.bin = self._folder / "bin"
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(self._folder)}))

    def install(self) -> None:
        stamp, wanted = self._folder / "requirements.txt", "\n".join(self._requirements)
        if not stamp.exists() or stamp.read_text() != wanted:
            self._create()
            stamp.write_text(wanted)
        if self._borrows:
            (self.packages / "zz_borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def _create(self) -> None:
        print(f"Installing {' '.join(self._requirements)}", flush=True)
        _uv("venv", "--allow-existing", "--python", sys.executable, str(self._folder))
        _uv("pip", "install", "--python", str(self.bin / "python"), *self._requirements)

    def versions(self) -> dict[str, str]:
        found = importlib.metadata.distributions(path=[str(self.packages)])
        named = {each.partition("==")[0] for each in self._requirements}
        return {each.name: each.version for each in found if each.name.replace("_", "-") in named}


def _uv(*arguments: str) -> None:
    command = ["nice", sys.executable, "-m", "uv", "--quiet", "--system-certs", *arguments]
    uv = subprocess.run(command, capture_output=True, text=True)
    if uv.returncode:
        raise Failure(f"uv {arguments[0]} failed: {uv.stderr[-500:]}")
