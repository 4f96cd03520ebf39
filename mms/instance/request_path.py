"""Importing this imports all that a request to a runtime may need, so that a template's forks share it."""

import mms.protocols.invoke
import mms.tensors.batching
import mms.tensors.row_check
import mms.tensors.tables  # noqa: F401
from mms.payloads import table

table.preload()
