"""The public exception that handlers raise to fail a request with a status of their choice."""

__all__ = ["PredictionException"]


class PredictionException(Exception):
    """Answers the request with `error_code` as the HTTP status, and `message` as the error."""

    def __init__(self, message: str, error_code: int = 500) -> None:
        super().__init__(message)
        self.message = message
        self.error_code = error_code

    def __str__(self) -> str:
        return f"{self.message} : {self.error_code}"
