"""Compiles a Cortex project's `.proto`, once for all its instances."""

import re
import subprocess
import tempfile
from pathlib import Path

from mms.core.errors import BadRequest
from mms.loading.detection.cortex_options import Proto
from mms.system import processes

_IMPORT = re.compile(r'\bimport\s+(?:public\s+|weak\s+)?["\']([^"\']+)["\']')
_TIMEOUT_S = 60


def compile_proto(file: Path) -> Proto:
    """Imports are looked for from the file's own folder. Raises BadRequest."""
    if file.suffix != ".proto" or not file.is_file():
        raise BadRequest(f"protobuf_path must name a .proto file, not {file.name}")
    with tempfile.TemporaryDirectory(prefix="mms-proto-") as folder:
        descriptors = Path(folder, "descriptors")
        command = processes.python_command(
            "grpc_tools.protoc",
            *("--proto_path=.", "--include_imports", f"--descriptor_set_out={descriptors}"),
            *(f"--python_out={folder}", f"--grpc_python_out={folder}"),
            *(f"./{each}" for each in _with_imports(file)),
        )
        try:
            done = subprocess.run(
                command, cwd=file.parent, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise BadRequest(f"protoc did not compile {file.name} within {_TIMEOUT_S} s") from None
        # The exit code is no guide, because the supervisor's reaper may have taken it.
        if not descriptors.exists():
            raise BadRequest(f"protoc cannot compile {file.name}: {done.stderr.decode(errors='replace')}")
        sources = {str(each.relative_to(folder)): each.read_bytes() for each in Path(folder).rglob("*.py")}
        return Proto(descriptors.read_bytes(), f"{file.stem.replace('-', '_')}_pb2", sources)


def _with_imports(file: Path) -> list[str]:
    """protoc writes Python only for the files that it is given. `file` comes last, and so its descriptor."""
    names = [file.name]
    for name in names:
        for each in _IMPORT.findall((file.parent / name).read_text(errors="replace")):
            is_own = ".." not in each and not each.startswith(("/", "google/protobuf/"))
            if is_own and each not in names and (file.parent / each).is_file():
                names.append(each)
    return names[::-1]
