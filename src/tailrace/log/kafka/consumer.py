"""A Kafka consumer that reads committed records and knows its positions."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from tailrace.errors import Fenced, NotFound, Unavailable
from tailrace.log.batch import Batch, Partition
from tailrace.log.interface import Committed, OffsetOutOfRange, Offsets
from tailrace.log.kafka.clients import (
    REQUEST_SECONDS,
    ConnectionCheck,
    close_in_time,
    logger,
    make_client,
)
from tailrace.log.kafka.errors import code_of, kind_of, translate, translating
from tailrace.log.kafka.fetching import Event, Fetched
from tailrace.log.names import no_topic

_DEFAULTS = {
    # A full queue stops fetching for this long, which is a whole second by default.
    "fetch.queue.backoff.ms": 10,
    "fetch.error.backoff.ms": 100,
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
    "isolation.level": "read_committed",
}
_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
    "partition.assignment.strategy": "range",
}
_UNREADABLE = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED)
# librdkafka insists on a group, even for a consumer that never joins one or commits to it.
_NO_GROUP = "_tailrace-reader"


class KafkaConsumer:
    def __init__(self, options: Mapping[str, str], group: str | None, member: str | None) -> None:
        identity = {"group.id": group or options.get("group.id") or _NO_GROUP}
        if member:
            identity["group.instance.id"] = member
        self._connect = partial(
            make_client, confluent_kafka.Consumer, _DEFAULTS, options, _FIXED, identity
        )
        self._client: Any = self._connect()
        self._connection_check = ConnectionCheck()
        self._starts: dict[Partition, int] = {}
        self._stale: dict[Partition, int] = {}
        """Positions from before a seek, which librdkafka reports until it delivers something."""
        self._reached: dict[Partition, int] = {}
        """Where a fetch last came back empty."""
        self._paused: set[Partition] = set()
        self._problems: list[Exception] = []
        self._rebalances = 0
        self._subscribed: Sequence[str] = ()
        self._generation: object = None
        self._closed = False

    def assign(self, offsets: Offsets) -> None:
        with translating("assign partitions"):
            self._client.assign(topic_partitions(offsets))
            # A pause would outlive the assignment that it was meant for.
            if paused := self._paused.intersection(offsets):
                self.resume(paused)
        self._starts = dict(offsets)
        self._stale = self._client_positions(offsets)
        self._reached.clear()
        self._problems = [p for p in self._problems if not isinstance(p, OffsetOutOfRange)]

    def subscribe(
        self,
        topics: Sequence[str],
        assigned: Callable[[Sequence[Partition]], Offsets],
        revoked: Callable[[Sequence[Partition]], None],
        lost: Callable[[Sequence[Partition]], None],
    ) -> None:
        def take(partitions: Sequence[Partition]) -> None:
            self._generation = self._client.consumer_group_metadata()
            self.assign(assigned(partitions))

        self._subscribed = topics
        with translating("join the consumer group"):
            self._client.subscribe(
                list(topics),
                on_assign=self._callback(take, keeps=True),
                on_revoke=self._callback(revoked, keeps=False),
                on_lost=self._callback(lost, keeps=False),
            )

    def _callback(
        self, act: Callable[[Sequence[Partition]], None], *, keeps: bool
    ) -> Callable[[Any, list[TopicPartition]], None]:
        def callback(client: Any, handles: list[TopicPartition]) -> None:
            self._rebalances += 1
            held = False
            try:
                if not self._closed:
                    act([Partition(handle.topic, handle.partition) for handle in handles])
                    held = keeps
            except Exception as problem:
                # `poll` raises it later: inside librdkafka it would leave the rebalance half done.
                self._problems.append(problem)
            if not held:
                self._starts, self._generation = {}, None
                if keeps:
                    client.assign([])

        return callback

    def generation(self) -> object:
        """What a transaction presents to the group, to prove that it still owns its partitions.

        It is the one from the time of assignment. After a lost session librdkafka would give a
        blank one, which brokers accept from anybody.
        """
        if not self._subscribed:
            return self._client.consumer_group_metadata()
        if self._generation is None:
            raise Fenced("the consumer no longer owns its partitions")
        return self._generation

    def poll(self, max_records: int, timeout: float) -> Batch:
        self._raise_problem()
        rebalances, fetched = self._rebalances, Fetched(self._client)
        with translating("read from Kafka"):
            fetched.take(max_records, 0)
            if not fetched and timeout > 0 and rebalances == self._rebalances:
                fetched.take(1, timeout)
                if fetched and max_records > 1:
                    fetched.take(max_records - 1, 0)
        if rebalances != self._rebalances and fetched:
            # Some records may predate the rebalance, so all are dropped and fetched again.
            fetched.forget_records()
            fetched.events = [event for event in fetched.events if not _is_end(event)]
            for partition, offset in self._starts.items():
                self.seek(partition, offset)
        for event in fetched.events:
            self._note(event)
        batch = fetched.batch()
        if self._stale:
            for partition in batch.by_partition():
                self._stale.pop(partition, None)
        if batch:
            self._connection_check.heard()
        else:
            self._raise_problem()
            self._reconnect_if_lost()
        return batch

    def _reconnect_if_lost(self) -> None:
        """A reader goes on with a new client. A member of a group must join it again."""
        topic = next(chain(self._subscribed, (p.topic for p in self._starts)), None)
        if topic is None or not self._connection_check.is_lost(self._client, topic):
            return
        if self._subscribed:
            raise Unavailable(f"cannot read {topic}: no broker can be reached")
        positions, paused = self.positions(), self._paused.intersection(self._starts)
        lost, self._client, self._paused = self._client, self._connect(), set()
        close_in_time(lost.close, 0)
        self.assign(positions)
        self.pause(paused)

    def _raise_problem(self) -> None:
        if self._problems:
            raise self._problems.pop(0)

    def _note(self, event: Event) -> None:
        """A problem is raised after the records that came with it."""
        error, partition, offset = event
        if _is_end(event):
            self._reached[partition] = offset
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            # librdkafka keeps this event across a seek, so it may be about an old position.
            position = self.positions().get(partition)
            if position is not None and offset >= position:
                self._problems.append(OffsetOutOfRange(partition, position))
        elif kind_of(error) is NotFound and partition.topic:
            self._problems.append(no_topic(partition.topic))
        elif kind_of(error) is not Unavailable or error.code() in (KafkaError._FATAL, *_UNREADABLE):
            self._problems.append(translate(error, f"read {partition.topic or 'from Kafka'}"))
        else:
            logger.warning("while reading %s: %s", partition.topic or "from Kafka", error.str())

    def positions(self) -> dict[Partition, int]:
        found = self._client_positions(self._starts)
        return {
            partition: max(
                start,
                self._reached.get(partition, -1),
                -1 if (at := found.get(partition, -1)) == self._stale.get(partition) else at,
            )
            for partition, start in self._starts.items()
        }

    def _client_positions(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        handles = _handles(partitions)
        found = self._client.position(handles) if handles else []
        return {Partition(h.topic, h.partition): h.offset for h in found if h.offset >= 0}

    def known_ends(self) -> dict[Partition, int]:
        ends = {}
        for partition, position in self.positions().items():
            if self._reached.get(partition) == position:
                ends[partition] = position
                continue
            _, high = self._client.get_watermark_offsets(TopicPartition(*partition), cached=True)
            if high >= 0:
                ends[partition] = max(high, position)
        return ends

    def seek(self, partition: Partition, offset: int) -> None:
        with translating(f"seek in {partition.topic}"):
            try:
                self._client.seek(TopicPartition(*partition, offset))
            except KafkaException as failure:
                if code_of(failure) != KafkaError._STATE:
                    raise
                # The partition is not being fetched, as after a bad offset. Assigning restarts it.
                self._starts = self.positions() | {partition: offset}
                self._client.assign(topic_partitions(self._starts))
        self._starts[partition] = offset
        self._stale |= self._client_positions([partition])
        self._reached.pop(partition, None)
        self._problems = [
            problem
            for problem in self._problems
            if not (isinstance(problem, OffsetOutOfRange) and problem.partition == partition)
        ]

    def pause(self, partitions: Iterable[Partition]) -> None:
        self._paused |= (partitions := set(partitions))
        with translating("pause partitions"):
            self._client.pause(_handles(partitions))

    def resume(self, partitions: Iterable[Partition]) -> None:
        self._paused -= (partitions := set(partitions))
        with translating("resume partitions"):
            self._client.resume(_handles(partitions))

    def commit(self, offsets: Offsets) -> None:
        if not offsets:
            return
        with translating("commit offsets"):
            results = self._client.commit(offsets=topic_partitions(offsets), asynchronous=False)
        for result in results:
            if result.error:
                raise translate(result.error, f"commit offsets of {result.topic}")

    def committed(self, partitions: Iterable[Partition]) -> dict[Partition, Committed]:
        """The group's offsets, once pending transactions end. It raises librdkafka's own errors."""
        found = self._client.committed(_handles(partitions), REQUEST_SECONDS)
        if errors := [h.error for h in found if h.error and kind_of(h.error) is not NotFound]:
            raise KafkaException(errors[0])
        return {
            Partition(h.topic, h.partition): Committed(h.offset, h.metadata or "")
            for h in found
            if h.offset >= 0
        }

    def close(self, *, stay: bool = False) -> None:
        if not self._closed:
            self._closed = True
            close_in_time(self._client.close if stay else self._leave)

    def _leave(self) -> None:
        try:
            if self._subscribed:
                # Closing alone keeps a static member's partitions until its session runs out.
                rebalances, deadline = self._rebalances, time.monotonic() + 1
                self._client.unsubscribe()
                while self._generation and rebalances == self._rebalances:
                    if time.monotonic() > deadline:
                        break
                    self._client.consume(1000, 0.01)
                self._client.consume(1, 0.02)
        finally:
            self._client.close()


def _is_end(event: Event) -> bool:
    return bool(event.error.code() == KafkaError._PARTITION_EOF)


def _handles(partitions: Iterable[Partition]) -> list[TopicPartition]:
    return [TopicPartition(*partition) for partition in partitions]


def topic_partitions(
    offsets: Offsets, notes: Mapping[Partition, str] | None = None
) -> list[TopicPartition]:
    notes = notes or {}
    return [
        TopicPartition(*partition, offset, notes.get(partition, ""))
        for partition, offset in offsets.items()
    ]
