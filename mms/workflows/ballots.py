"""The votes behind recent replies, kept until their true labels arrive."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mms.workflows.voting import Label


class Ballot(NamedTuple):
    """The members' votes on one row, and the ensemble's answer."""

    votes: Mapping[str, Label]
    answer: Label


class Ballots:
    """It forgets the oldest replies first, and is not thread-safe."""

    def __init__(self, max_rows: int) -> None:
        self._free_rows = max_rows
        self._replies: OrderedDict[str, Sequence[Ballot]] = OrderedDict()

    def put(self, reply_id: str, ballots: Sequence[Ballot]) -> None:
        if ballots:
            self._replies[reply_id] = ballots
            self._free_rows -= len(ballots)
        while self._free_rows < 0:
            self.forget(next(iter(self._replies)))

    def get(self, reply_id: str) -> Sequence[Ballot] | None:
        return self._replies.get(reply_id)

    def forget(self, reply_id: str) -> None:
        self._free_rows += len(self._replies.pop(reply_id))
