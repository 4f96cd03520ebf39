"""Request and reply formats, above any runtime.

A model may pin its own NumPy, so it is imported only on demand, and text formats can do without it.
"""

from mms.payloads.serving import encode_reply, predict, to_reply
from mms.payloads.table import preload

__all__ = ["encode_reply", "predict", "preload", "to_reply"]
