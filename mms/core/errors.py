"""Every failure that a caller can be told about, each with its HTTP status."""

import enum


class Error(Exception):
    """A failure whose message names the cause and is fit to show to a user."""

    status = 500

    def __init__(self, message: str, status: int | None = None) -> None:
        # File names and request text can hold lone surrogates, which JSON encoders refuse.
        self.message = message.encode(errors="backslashreplace").decode()
        super().__init__(self.message)
        if status is not None:
            self.status = status


class BadRequest(Error):
    status = 400


class Forbidden(Error):
    status = 403


class NotFound(Error):
    status = 404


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


class DeadlineExceeded(Error):
    status = 504


class Exhausted(Error):
    """A real shortage. SageMaker evicts other models on it, so it never stands for a broken model."""

    status = 507

    def __init__(self, cause: str) -> None:
        super().__init__(f"Memory exhausted: {cause}")


class CannotFit(Exhausted):
    """A shortage that no eviction can mend."""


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


class StatusError(Error):
    """A failure in TF Serving's terms, so that REST and gRPC can both report it."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message, _HTTP_STATUS.get(code, 500))
        self.code = code


class InvalidArgument(StatusError):
    def __init__(self, message: str) -> None:
        super().__init__(Code.INVALID_ARGUMENT, message)


class PortTaken(Error):
    """Another program bound an instance's port first. The load is tried again on other ports."""
