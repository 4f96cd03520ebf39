"""Idle connections to instances."""

from collections.abc import Collection

from mms.client.link import Link
from mms.ipc.paths import Paths

_MAX_IDLE = 1024
_CONNECT_S = 1.0


class ConnectionPool:
    def __init__(self, paths: Paths, link: type[Link]) -> None:
        self._paths, self._link = paths, link
        self._idle: dict[int, list[Link]] = {}
        self._count = 0

    def take(self, instance_id: int) -> Link:
        try:
            link = self._idle[instance_id].pop()
        except LookupError:
            return self._link.connect(self._paths.socket(instance_id), _CONNECT_S)
        self._count -= 1
        return link

    def give_back(self, instance_id: int, link: Link) -> None:
        idle = self._idle.get(instance_id)
        if idle is None or (idle and self._count >= _MAX_IDLE):
            link.close()
        else:
            idle.append(link)
            self._count += 1

    def keep_only(self, instance_ids: Collection[int]) -> None:
        before, self._idle = self._idle, {each: self._idle.get(each, []) for each in instance_ids}
        for gone in before.keys() - self._idle.keys():
            while before[gone]:
                before[gone].pop().close()
        self._count = sum(map(len, self._idle.values()))
