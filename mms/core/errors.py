"""Every failure that a caller can be told about, each with its HTTP status and its gRPC code."""

import enum
from typing import Any, Self

NO_SUCH_MODEL_HEADER = "x-no-such-model"  # An HTTP reply has it if its error is a NoSuchModel.
NOT_REACHED_HEADER = "x-model-not-reached"  # It has this one if its error is a NotServing.
_MAX_MESSAGE = 16 * 1024


class Code(enum.IntEnum):
    """The status codes of gRPC and TensorFlow, which share their numbers."""

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


_HTTP_STATUS = {
    Code.CANCELLED: 499,
    Code.INVALID_ARGUMENT: 400,
    Code.DEADLINE_EXCEEDED: 504,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.PERMISSION_DENIED: 403,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.FAILED_PRECONDITION: 400,
    Code.ABORTED: 409,
    Code.OUT_OF_RANGE: 400,
    Code.UNIMPLEMENTED: 501,
    Code.UNAVAILABLE: 503,
    Code.UNAUTHENTICATED: 401,
}
_CODES = {
    400: Code.INVALID_ARGUMENT,
    401: Code.UNAUTHENTICATED,
    403: Code.PERMISSION_DENIED,
    404: Code.NOT_FOUND,
    408: Code.DEADLINE_EXCEEDED,
    409: Code.ABORTED,
    413: Code.RESOURCE_EXHAUSTED,
    415: Code.INVALID_ARGUMENT,
    422: Code.INVALID_ARGUMENT,
    429: Code.RESOURCE_EXHAUSTED,
    499: Code.CANCELLED,
    501: Code.UNIMPLEMENTED,
    502: Code.INTERNAL,  # On UNAVAILABLE, clients would repeat a call that may not run twice.
    503: Code.UNAVAILABLE,
    504: Code.DEADLINE_EXCEEDED,
    507: Code.RESOURCE_EXHAUSTED,
}


def shortened(text: str, limit: int = _MAX_MESSAGE) -> str:
    """The text, or else its start and its end. Shared processes handle it, so it must stay cheap."""
    if len(text) <= limit:
        return text
    kept = limit // 2 - 32
    return f"{text[:kept]} [{len(text) - 2 * kept} characters left out] {text[-kept:]}"


def http_status(code: Code) -> int:
    return 200 if code is Code.OK else _HTTP_STATUS.get(code, 500)


class Error(Exception):
    """A failure whose message names the cause and is fit to show to a user."""

    status = 500

    def __init__(self, message: str, status: int | None = None) -> None:
        # File names and request text can hold lone surrogates, which JSON encoders refuse.
        self.message = shortened(message.encode(errors="backslashreplace").decode())
        self.status = status or self.status
        self.code = _CODES.get(self.status, Code.INTERNAL)

    def __str__(self) -> str:
        return self.message

    def reworded(self, message: str) -> Self:
        """The same failure, with its class and fields, under another message."""
        copy = type(self).__new__(type(self), message)
        vars(copy).update(vars(self), message=Error(message).message)
        return copy


class BadRequest(Error):
    status = 400


class Forbidden(Error):
    status = 403


class NotFound(Error):
    status = 404


class NoSuchModel(NotFound):
    """What is missing is a model or its version, and not a route, a file or a job."""

    def __init__(self, message: str, status: int | None = None, name: str = "") -> None:
        """`name` is the one that was asked for, if that may be a slip for another."""
        super().__init__(message, status)
        self.name = Error(name[:300]).message


class NotLoaded(NoSuchModel):
    """No loaded model has the name or the version, so the request reached none."""


class Conflict(Error):
    status = 409


class TooLarge(Error):
    status = 413


class UnsupportedMediaType(Error):
    status = 415


class Crashed(Error):
    status = 502


class Unavailable(Error):
    status = 503


class NotServing(Unavailable):
    """The model is loading, failed or overloaded, so the request did not reach it."""


class DeadlineExceeded(Error):
    status = 504


class PortTaken(Error):
    """Another program bound an instance's port first. The load is tried again on other ports."""


class Resource(enum.StrEnum):
    MEMORY = enum.auto()
    GPU_MEMORY = enum.auto()
    DISK = enum.auto()
    PORTS = enum.auto()
    PROCESSES = enum.auto()  # This includes their threads and descriptors.
    MODEL_SLOTS = enum.auto()


class Exhausted(Error):
    """A real shortage. SageMaker evicts other models on it, so it never stands for a broken model."""

    status = 507

    def __init__(self, cause: str, resource: Resource, needed: int | None = None) -> None:
        """`needed` is the number of bytes that are missing, if that is known."""
        super().__init__(f"Memory exhausted: {cause}")
        self.resource, self.needed = resource, needed


class CannotFit(Exhausted):
    """A shortage that no eviction can mend."""


class StatusError(Error):
    """A failure in TF Serving's terms, whose code says more than its HTTP status."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message, _HTTP_STATUS.get(code, 500))
        self.code = code


class InvalidArgument(StatusError):
    def __init__(self, message: str) -> None:
        super().__init__(Code.INVALID_ARGUMENT, message)


def to_wire(error: Error) -> dict[str, Any]:
    """A frame's header. A class from another module travels as its nearest base in this one."""
    known = next(each for each in type(error).__mro__ if each.__module__ == __name__)
    return {"error": known.__name__, "fields": vars(error)}


def from_wire(header: dict[str, Any]) -> Error:
    fields = header["fields"]
    error: Error = Error.__new__(globals()[header["error"]], fields["message"])
    vars(error).update(fields, code=Code(fields["code"]))
    if isinstance(error, Exhausted):
        error.resource = Resource(error.resource)
    return error
