"""Tells a shortage of the system's resources from other failures."""

import errno

from mms.core.errors import CannotFit, Error, Exhausted

_SHORTAGES = (errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT)


def as_load_error(error: OSError) -> Error:
    return Exhausted(str(error)) if error.errno in _SHORTAGES else Error(str(error))


def as_hopeless(shortage: Error) -> CannotFit:
    return CannotFit(shortage.message.removeprefix(Exhausted("").message))
