"""The names in the store. It is listed on a schedule and never for a request, however many ask."""

import asyncio
import logging

from mms import sources
from mms.core.errors import Error, Unavailable
from mms.core.names import NAME
from mms.loading.threads import in_thread

log = logging.getLogger(__name__)


class Catalogue:
    def __init__(self, url: str) -> None:
        self.url = url
        self.error: Error | None = None  # This is set if the latest listing failed.
        self._entries: dict[str, str] | None = None
        self._misnamed: set[str] = set()
        self._tried = asyncio.Event()

    async def refresh(self) -> None:
        try:
            misnamed: set[str] = set()
            self._entries = await in_thread(lambda _: sources.entries(self.url, misnamed.add))
            for name in sorted(misnamed - self._misnamed - {"lost+found"}):
                log.warning("the store's entry %r is not served: a name must match %s", name, NAME.pattern)
            self._misnamed = misnamed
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
        if not sources.is_remote(self.url) and not self.error:  # A local lookup is cheap, and never stale.
            return await in_thread(lambda _: sources.entry(self.url, name))
        return (await self.entries()).get(name)
