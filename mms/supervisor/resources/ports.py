"""Hands out the REST and gRPC ports of instances."""

import itertools
import socket
from collections.abc import Iterator

from mms.core.errors import Exhausted, Resource

# SageMaker's container uses these in single-model mode, and some scripts hard-code them.
_SAGEMAKER_GRPC_AND_REST = (9000, 8501)


def _bind(port: int) -> int | None:
    """The port that was free, or any for 0. It tries every interface, because TF Serving binds them all."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))
        except OSError:
            return None
        return int(probe.getsockname()[1])


class Ports:
    def __init__(self, safe_range: tuple[int, int] | None, single_model: bool) -> None:
        self._range = safe_range
        self._preferred = _SAGEMAKER_GRPC_AND_REST if single_model else ()
        self._taken: set[int] = set()

    def take_pair(self) -> tuple[int, int]:
        """A gRPC and a REST port that are free now. Another program can still bind one first."""
        pair = []
        for candidate in self._candidates():
            if candidate not in self._taken and (port := _bind(candidate)) and port not in self._taken:
                self._taken.add(port)
                pair.append(port)
                if len(pair) == 2:
                    return pair[0], pair[1]
        self.release(*pair)
        where = "the range {}-{}".format(*self._range) if self._range else "this host"
        raise Exhausted(f"no free pair of ports is left in {where}", Resource.PORTS)

    def release(self, *ports: int | None) -> None:
        self._taken.difference_update(ports)

    def _candidates(self) -> Iterator[int]:
        if self._range:
            return iter(range(self._range[0], self._range[1] + 1))
        return itertools.chain(self._preferred, itertools.repeat(0, 1000))
