"""Consumer groups without a coordinator.

Every member works out the same range assignment from the same table. It takes its partitions once
no live member holds any of them, so a partition never has two owners. A member lasts as long as its
process does.
"""

import json
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from tailrace.errors import Fenced
from tailrace.log.batch import Partition
from tailrace.log.embedded import wakeups
from tailrace.log.embedded.database import (
    Database,
    partition_count,
)
from tailrace.log.names import no_topic


class Member(NamedTuple):
    pipe: str
    """The name of its wake-up pipe, which identifies it."""
    topics: list[str]
    owned: list[Partition]


def live_members(database: Database, connection: sqlite3.Connection, group: str) -> list[Member]:
    query = "SELECT bell, topics, owned FROM members WHERE team = ? ORDER BY name"
    return [
        Member(pipe, json.loads(topics), [Partition(*each) for each in json.loads(owned)])
        for pipe, topics, owned in connection.execute(query, (group,)).fetchall()
        if wakeups.is_held(database.folder, pipe)
    ]


class Membership:
    def __init__(
        self, database: Database, group: str, name: str, pipe: str, topics: Sequence[str]
    ) -> None:
        self._database = database
        self._group = group
        self._pipe_name = pipe
        self._topics = sorted(set(topics))
        with database.writing() as connection:
            others = live_members(database, connection, group)
            connection.execute(
                "INSERT OR REPLACE INTO members (team, name, bell, topics) VALUES (?, ?, ?, ?)",
                (group, name, pipe, json.dumps(self._topics)),
            )
        wakeups.wake(database.folder, [member.pipe for member in others])

    def check(self, connection: sqlite3.Connection) -> None:
        query = "SELECT 1 FROM members WHERE team = ? AND bell = ?"
        if not connection.execute(query, (self._group, self._pipe_name)).fetchone():
            raise Fenced(f"another consumer has taken this one's place in group {self._group}")

    def assignment(self) -> list[Partition]:
        """The partitions that this member should own."""
        with self._database.reading() as connection:
            self.check(connection)
            members = live_members(self._database, connection, self._group)
            counts = {topic: partition_count(connection, topic) for topic in self._topics}
        assigned = []
        for topic, count in counts.items():
            if not count:
                raise no_topic(topic)
            readers = [member.pipe for member in members if topic in member.topics]
            rank = readers.index(self._pipe_name)
            each, extra = divmod(count, len(readers))
            first = rank * each + min(rank, extra)
            assigned += [Partition(topic, first + i) for i in range(each + (rank < extra))]
        return assigned

    def own(self, partitions: Sequence[Partition]) -> bool:
        """Holds exactly these partitions, unless another member still has one of them."""
        with self._database.writing() as connection:
            self.check(connection)
            members = live_members(self._database, connection, self._group)
            others = [member for member in members if member.pipe != self._pipe_name]
            if any(set(partitions).intersection(member.owned) for member in others):
                return False
            connection.execute(
                "UPDATE members SET owned = ? WHERE bell = ?",
                (json.dumps(partitions), self._pipe_name),
            )
        wakeups.wake(self._database.folder, [member.pipe for member in others])
        return True
