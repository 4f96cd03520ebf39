"""nginx with the shipped configuration, in front of one server."""

import contextlib
import os
import re
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.processes import Tree, free_port
from benchmarks.workspace import ROOT, WORKSPACE, Failure


@contextlib.contextmanager
def nginx_before(server_port: int) -> Iterator[str]:
    """Yields the proxy's URL. Only addresses and paths differ from the shipped file."""
    if not (program := shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")):
        raise Failure("nginx is not installed")
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        config = (ROOT / "deploy/base/nginx.conf").read_text()
        for shipped, local in {
            "/tmp/": f"{folder}/",
            "/dev/stdout": f"{folder}/access.log",
            "listen 8080": f"listen 127.0.0.1:{port}",
            r"server \S+ service=\S+ resolve": f"server 127.0.0.1:{server_port}",
            r"resolver .*": "",
        }.items():
            config, count = re.subn(shipped, local, config)
            if not count:
                raise Failure(f"deploy/base/nginx.conf no longer has {shipped}")
        Path(folder, "nginx.conf").write_text(config)
        # Started by root, the workers would become `nobody`, who cannot enter the folder.
        user = ["-g", "user root;"] if os.geteuid() == 0 else []
        command = [program, "-e", "stderr", "-c", f"{folder}/nginx.conf", *user]
        tree = Tree(command, Path(folder), WORKSPACE / "logs" / "nginx.log", {})
        try:
            tree.wait_until(lambda: _is_listening(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            tree.stop()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
