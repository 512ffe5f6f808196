"""What the rest of Tailrace knows about topics. Kafka and the embedded log both implement it.

A broker that is down raises `Unavailable`, a missing topic `NotFound`, a message that is too large
`LimitExceeded`, and a writer that was replaced or lost its partitions `Fenced`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from confluent_kafka import murmur2

from tailrace.log.batch import Batch, Headers, Partition

WANTED_REPLICAS = 3
"""Of a topic that we make, where there are that many brokers and the user names no number."""
MAX_RECORD_BYTES = 1_000_000
"""The largest record that a producer takes, unless its `message.max.bytes` says otherwise."""


Offsets = Mapping[Partition, int]
"""For each partition, the next offset to read."""

KEEP_FOREVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
"""The settings of a topic whose records go only when they are purged."""

partition_for: Callable[[bytes, int], int] = murmur2
"""Takes a key and the topic's number of partitions."""


@dataclass(frozen=True)
class Topic:
    name: str
    partitions: int
    replicas: int
    identity: str
    """Differs when a topic is deleted and created again."""


class Consumer(Protocol):
    """Reads committed records. One thread uses it at a time."""

    def assign(self, offsets: Offsets) -> None:
        """Reads exactly these partitions from these offsets, outside any group's assignment."""

    def subscribe(
        self,
        topics: Sequence[str],
        assigned: Callable[[Sequence[Partition]], Offsets],
        revoked: Callable[[Sequence[Partition]], None],
        lost: Callable[[Sequence[Partition]], None],
    ) -> None:
        """Joins the group, with the range assignor. The callbacks run inside `poll`.

        `assigned` returns where to start each partition. In `revoked` a commit still works.
        """

    def poll(self, max_records: int, timeout: float) -> Batch:
        """Waits up to `timeout` seconds for a first record, and no longer for more.

        Raises `OffsetOutOfRange` where a position no longer exists; `seek` to go on.
        """

    def positions(self) -> dict[Partition, int]:
        """The next offset of each assigned partition, past any transaction markers."""

    def known_ends(self) -> dict[Partition, int]:
        """The end of each assigned partition as of its last fetch, without a request.

        One that has not been fetched yet is left out. The end may lie past an open transaction
        until a fetch comes back empty.
        """

    def seek(self, partition: Partition, offset: int) -> None: ...
    def pause(self, partitions: Iterable[Partition]) -> None: ...
    def resume(self, partitions: Iterable[Partition]) -> None: ...

    def commit(self, offsets: Offsets) -> None:
        """Stores offsets in the group, outside any transaction."""

    def close(self, *, stay: bool = False) -> None:
        """Returns within a few seconds, whatever the broker does.

        With `stay`, a static member keeps its place on Kafka, for a successor of the same name.
        """


class Producer(Protocol):
    """Writes records. With a transactional id, only between `begin` and `commit`."""

    def send(
        self,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        *,
        partition: int | Sequence[int] | None = None,
        timestamps: Sequence[int] | None = None,
        headers: Sequence[Headers] | None = None,
    ) -> None:
        """Queues records in order, for one partition or for one each.

        Without `partition`, keys are placed by murmur2, as in Java.
        """

    def flush(self) -> dict[Partition, int]:
        """Waits until all is written, and raises if any record was not.

        Returns the offset after the last record that this producer wrote to each partition, for
        the sends that named one partition. In a transaction, both are certain only once it has
        committed.
        """

    def begin(self) -> None: ...

    def commit(
        self,
        offsets: Offsets | None = None,
        consumer: Consumer | None = None,
        notes: Mapping[Partition, str] | None = None,
    ) -> None:
        """Commits the records, with `offsets` and their `notes` in the consumer's group.

        After `Unavailable` the outcome is unknown. Take the transactional id again to settle it.
        """

    def abort(self) -> None: ...
    def close(self) -> None: ...


class Committed(NamedTuple):
    offset: int
    note: str = ""


class Log(Protocol):
    """A set of topics. It is safe to share between threads."""

    def topics(self) -> list[Topic]: ...
    def topic(self, name: str) -> Topic | None: ...

    def create_topic(
        self,
        name: str,
        partitions: int,
        *,
        replicas: int | None = None,
        config: Mapping[str, str] | None = None,
    ) -> Topic:
        """Returns the topic once it can be used. One that exists is left as it is."""

    def retention_ms(self, name: str) -> int | None:
        """The topic's own retention. None if it has none, is missing or may not be read."""

    def settings(self, name: str) -> dict[str, str]:
        """The topic's, with the brokers' defaults. Empty if it is missing or may not be read."""

    def configure(self, name: str, settings: Mapping[str, str]) -> None:
        """Changes these settings of a topic, and leaves the others."""

    def add_partitions(self, name: str, total: int) -> None: ...
    def delete_topic(self, name: str) -> None: ...
    def starts(self, partitions: Iterable[Partition]) -> dict[Partition, int]: ...

    def ends(
        self, partitions: Iterable[Partition], *, uncommitted: bool = False
    ) -> dict[Partition, int]:
        """The last stable offsets, or with `uncommitted` the ends past open transactions."""

    def offsets_at(self, partitions: Iterable[Partition], timestamp: int) -> dict[Partition, int]:
        """The first offsets at or after a time; the end where there is none."""

    def purge(self, before: Offsets) -> None: ...
    def committed(self, group: str, partitions: Iterable[Partition]) -> dict[Partition, Committed]:
        """What the group has stored, once pending transactions end. The rest are left out."""

    def delete_group(self, group: str) -> None: ...

    def consumer(
        self,
        group: str | None = None,
        *,
        member: str | None = None,
        options: Mapping[str, str] | None = None,
    ) -> Consumer:
        """`member` asks for static membership. `options` are librdkafka's."""

    def producer(
        self, transactional_id: str | None = None, *, options: Mapping[str, str] | None = None
    ) -> Producer:
        """Taking a transactional id fences its last holder and ends its open transaction."""

    def close(self) -> None: ...


class OffsetOutOfRange(Exception):
    """A consumer's position is before the start of its partition, or past the end."""

    def __init__(self, partition: Partition, offset: int) -> None:
        super().__init__(f"{partition.topic}[{partition.number}] has no offset {offset}")
        self.partition = partition
        self.offset = offset


def partitions_of(topic: Topic) -> list[Partition]:
    return [Partition(topic.name, number) for number in range(topic.partitions)]
