"""What a task has produced since its output was last taken."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

from tailrace.log import Headers, Record
from tailrace.schema import DeadLetter, Row


class Pack(NamedTuple):
    """A record for the inbox of a stage, which is known by its place in the plan."""

    stage: int
    partition: int
    data: bytes


class Written(NamedTuple):
    """Records for the sink's topic, by column."""

    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    timestamps: Sequence[int]
    headers: Sequence[Headers] | None


@dataclass
class Outbox:
    written: list[Written] = field(default_factory=list)
    rows: list[tuple[Row, bool]] = field(default_factory=list)
    """For a client: each row, and whether it is a tombstone."""
    packs: list[Pack] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    late: int = 0
    """How many records were refused for being late. Each is among the dead letters."""

    def __bool__(self) -> bool:
        return bool(self.written or self.rows or self.packs or self.dead_letters or self.late)

    def extend(self, other: "Outbox") -> None:
        """Takes over what leaves the query."""
        self.written += other.written
        self.rows += other.rows
        self.dead_letters += other.dead_letters
        self.late += other.late

    def take(self) -> "Outbox":
        taken = Outbox(self.written, self.rows, self.packs, self.dead_letters, self.late)
        self.written, self.rows, self.packs, self.dead_letters = [], [], [], []
        self.late = 0
        return taken

    def records(self, topic: str) -> list[Record]:
        """What was written, as records that have no place in the topic yet."""
        return [
            Record(topic, 0, -1, timestamp, key, value, headers)
            for keys, values, timestamps, all_headers in self.written
            for key, value, timestamp, headers in zip(
                keys, values, timestamps, all_headers or repeat(()), strict=False
            )
        ]
