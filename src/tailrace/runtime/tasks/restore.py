"""Brings tasks' state up to date from their changelogs, a step at a time."""

from collections.abc import Sequence

from tailrace.log import Follower, Log
from tailrace.runtime.tasks.changelog import Changelog

_RECORDS = 16_384


class Restore:
    """It has a consumer of its own, so the group's positions and pauses are left alone."""

    def __init__(self, log: Log, changelogs: Sequence[Changelog]) -> None:
        self._behind = {changelog.partition: changelog for changelog in changelogs}
        # The stable end could hide commits behind a dead writer's open transaction.
        self._ends = log.ends(self._behind, uncommitted=True)
        self._follower: Follower | None = None
        places = {p: changelog.find_place(self._ends[p]) for p, changelog in self._behind.items()}
        for partition, place in places.items():
            if place == self._ends[partition]:
                self._behind.pop(partition).restored(place)
        if self._behind:
            oldest = log.starts(self._behind)
            starts = {p: max(places[p], oldest[p]) for p in self._behind}
            self._follower = Follower(log, starts, options={"fetch.wait.max.ms": "50"})

    @property
    def done(self) -> bool:
        return not self._behind

    def step(self) -> None:
        assert self._follower is not None
        for partition, records in self._follower.poll(_RECORDS, 0.1).by_partition().items():
            if changelog := self._behind.get(partition):
                changelog.restore(records)
        for partition, position in self._follower.positions.items():
            if partition in self._behind and position >= self._ends[partition]:
                self._behind.pop(partition).restored(position)

    def close(self) -> None:
        if self._follower:
            self._follower.close()
