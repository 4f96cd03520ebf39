"""The names in the store. A bucket's folder is listed once in each poll at most, however many ask."""

import asyncio
import logging

from mms import sources
from mms.core.errors import Error, Unavailable
from mms.core.names import NAME, NESTING
from mms.loading.hints import ARCHIVE_SUFFIXES
from mms.loading.threads import in_thread

log = logging.getLogger(__name__)


class Catalogue:
    def __init__(self, url: str) -> None:
        self.url = url
        self.error: Error | None = None  # This is set if the latest listing failed.
        self._entries: dict[str, str] | None = None
        self._inner: dict[str, dict[str, str]] = {}  # These folders were listed since the last refresh.
        self._misnamed: set[str] = set()
        self._tried = asyncio.Event()

    async def refresh(self) -> None:
        try:
            misnamed: set[str] = set()
            self._entries = await in_thread(lambda _: sources.entries(self.url, misnamed.add))
            for name in sorted(misnamed - self._misnamed - {"lost+found"}):
                log.warning("the store's entry %r is not served: a name must match %s", name, NAME.pattern)
            self._misnamed, self._inner = misnamed, {}
            if self.error:
                log.info("the store can be reached again")
            self.error = None
        except Error as error:
            if not self.error:
                log.warning("the store cannot be listed; cached models keep serving: %s", error)
            self.error = error
        finally:
            self._tried.set()

    async def entries(self) -> dict[str, str]:
        """Each name's url, as last seen."""
        await self._tried.wait()
        if self._entries is None:
            raise Unavailable(f"The store cannot be listed: {self.error}")
        return self._entries

    async def find(self, name: str) -> str | None:
        """An entry below the top is found a level at a time, so only folders that exist are ever listed."""
        if (found := await self._child(self.url, name)) or NESTING not in name:
            return found
        *folders, last = name.split(NESTING)
        url = self.url
        for each in folders:
            if not (child := await self._child(url, each)) or not child.endswith(f"/{each}"):
                return None
            url = child
        found = await self._child(url, last)
        # All but an archive may be a part of another model, and must not be served without its handler.
        return (
            found if found and found.endswith(ARCHIVE_SUFFIXES) and not found.endswith(f"/{last}") else None
        )

    async def _child(self, folder: str, name: str) -> str | None:
        if not sources.is_remote(folder) and not self.error:  # A local lookup is cheap, and never stale.
            return await in_thread(lambda _: sources.entry(folder, name))
        if folder == self.url:
            return (await self.entries()).get(name)
        if (listing := self._inner.get(folder)) is None:
            listing = self._inner[folder] = await in_thread(lambda _: sources.entries(folder))
        return listing.get(name)
