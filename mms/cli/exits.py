"""Failures with an exit code of their own. Any other exits with 1."""

from mms.core.errors import Error, NoSuchModel


class WrongUsage(Error):
    """The command line is at fault, and nothing was sent."""


class Unreachable(Error):
    """No answer came from an mms server, so the call may or may not have taken effect."""


def code_of(error: Error) -> int:
    return {WrongUsage: 2, Unreachable: 3, NoSuchModel: 4}.get(type(error), 1)
