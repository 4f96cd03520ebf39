"""A convention adapts one style of user code. Each is a module here, and a row of `catalog.CONVENTIONS`."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from mms.core.errors import Error
from mms.instance import user_code
from mms.ipc.messages import Request, Response

# A handler gets one request, or with `Plan.batches_requests` several. If it raises, all of them fail.
Handler: TypeAlias = Callable[[list[Request]], Sequence[Response | Error]]


def one_by_one(respond: Callable[[Request], Response]) -> Handler:
    """A handler whose requests each succeed or fail alone."""

    def attempt(request: Request) -> Response | Error:
        try:
            return respond(request)
        except Exception as cause:
            return user_code.as_error(cause)

    return lambda requests: list(map(attempt, requests))
