"""Tells a shortage of the system's resources from other failures."""

import errno

from mms.core.errors import CannotFit, Error, Exhausted, Resource

_SHORTAGES = {
    errno.ENOMEM: Resource.MEMORY,
    **dict.fromkeys((errno.EAGAIN, errno.EMFILE, errno.ENFILE), Resource.PROCESSES),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), Resource.DISK),
}


def as_load_error(error: Error | OSError) -> Error:
    if isinstance(error, Error):
        return error
    resource = _SHORTAGES.get(error.errno or 0)
    return Exhausted(str(error), resource) if resource else Error(str(error))


def as_cannot_fit(shortage: Exhausted) -> CannotFit:
    return CannotFit("", shortage.resource, shortage.needed).reworded(shortage.message)
