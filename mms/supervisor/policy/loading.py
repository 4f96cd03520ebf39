"""All that differs between the ways in which a model comes to be loaded."""

import enum
from dataclasses import dataclass

from mms.ipc.state import WhilePending


class Listing(enum.Enum):
    """When requests can find the model under its name."""

    AT_ONCE = enum.auto()
    WHEN_READY = enum.auto()
    NEVER = enum.auto()


@dataclass(frozen=True)
class LoadPolicy:
    while_pending: WhilePending
    listing: Listing = Listing.AT_ONCE
    in_background: bool = False  # Nobody waits for the load, so a failure stays to be seen.
    needs_free_name: bool = False
    stored: bool = False  # It is written to registrations.json, and so comes back after a restart.
    counts_toward_limit: bool = True  # The limit is --max-models.
    evictable: bool = False


SYNCHRONOUS = LoadPolicy(WhilePending.HIDE, needs_free_name=True, stored=True)
ASYNCHRONOUS = LoadPolicy(WhilePending.REFUSE, in_background=True, needs_free_name=True, stored=True)
SINGLE_MODEL = LoadPolicy(WhilePending.REFUSE)
RESTORED = LoadPolicy(WhilePending.WAIT, in_background=True)
RELOADED = LoadPolicy(WhilePending.WAIT, Listing.WHEN_READY, stored=True)
FROM_STORE = LoadPolicy(WhilePending.WAIT, Listing.WHEN_READY, evictable=True)
# Only the workflow or the job that owns such a model can call it.
OWNED = LoadPolicy(WhilePending.WAIT, Listing.NEVER, in_background=True, counts_toward_limit=False)
