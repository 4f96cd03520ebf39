"""The public socket. The supervisor holds it, so connections wait while gunicorn is replaced."""

import socket

from mms.core.errors import Error
from mms.settings.server import Settings


def listen(settings: Settings) -> socket.socket:
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        both = settings.host == "::" and socket.has_dualstack_ipv6()
        listener = socket.create_server(address, family=family, backlog=4096, dualstack_ipv6=both)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Accepted sockets inherit it.
        return listener
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise Error(f"cannot listen on host {settings.host}, port {settings.port}: {cause}") from None


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
