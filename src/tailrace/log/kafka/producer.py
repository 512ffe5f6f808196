"""A Kafka producer: idempotent always, and transactional when it has an id."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from tailrace.errors import NotFound, Refused, TailraceError, Unavailable
from tailrace.log.batch import Headers, Partition
from tailrace.log.interface import MAX_RECORD_BYTES, Consumer, Offsets
from tailrace.log.kafka import native
from tailrace.log.kafka.clients import (
    REQUEST_SECONDS,
    ConnectionCheck,
    call_in_time,
    close_in_time,
    is_connected,
    make_client,
)
from tailrace.log.kafka.consumer import KafkaConsumer, topic_partitions
from tailrace.log.kafka.errors import kind_of, translate, translating
from tailrace.log.names import is_legal, no_topic

_DEFAULTS = {
    "compression.type": "lz4",
    "linger.ms": 5,
    "message.max.bytes": MAX_RECORD_BYTES,
    # A full queue makes `send` wait.
    "queue.buffering.max.kbytes": 64 * 1024,
    "queue.buffering.max.messages": 500_000,
}
_FIXED = {"enable.idempotence": True, "partitioner": "murmur2_random"}
_ANY_PARTITION = -1
_TRANSACTION_TIMEOUT_MS = 10_000
_PROPAGATION_SECONDS = 1.0
_GRACE_SECONDS = 1.0


class KafkaProducer:
    def __init__(self, options: Mapping[str, str], transactional_id: str | None) -> None:
        self._transactional = transactional_id is not None
        # Whoever sends records one to a batch wants to hear of the very one that fails.
        self._reports_each = options.get("batch.num.messages") == "1"
        if transactional_id is None:
            timeout, identity = {"message.timeout.ms": int(REQUEST_SECONDS * 1000)}, {}
        else:
            timeout = {"transaction.timeout.ms": _TRANSACTION_TIMEOUT_MS}
            identity = {"transactional.id": transactional_id}
        self._connect = partial(
            make_client, confluent_kafka.Producer, _DEFAULTS, timeout, options, _FIXED, identity
        )
        self._client: Any = self._connect()
        self._connection_check = ConnectionCheck()
        lifetime_ms = options.get("transaction.timeout.ms", _TRANSACTION_TIMEOUT_MS)
        self._transaction_seconds = int(lifetime_ms) / 1000
        self._last_topic: str | None = None
        self._reports = _Reports()
        self._known_topics: set[str] = set()
        self._closed = False
        if self._transactional:
            # Until it knows a broker, librdkafka looks for the coordinator only twice a second.
            with translating("reach Kafka"):
                self._client.cluster_id(REQUEST_SECONDS)
            self._retrying("start transactions", self._client.init_transactions)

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
        if not values:
            return
        self._last_topic = topic
        if not self._transactional:
            self._reconnect_if_lost(topic)
        if topic not in self._known_topics:
            self._look_up(topic)
        if timestamps is not None and not all(timestamps):
            # To librdkafka 0 means "now", so the nearest time that it can write stands in.
            timestamps = [timestamp or 1 for timestamp in timestamps]
        lists = None if headers is None else [list(each) or None for each in headers]
        # A transaction fails by itself if any record does, so only the last needs a report.
        each = None if self._transactional and not self._reports_each else self._reports.check
        last = self._reports.track if isinstance(partition, int) else self._reports.check
        places = _ANY_PARTITION if partition is None else partition

        def columns(start: int) -> list[Iterable[Any]]:
            return [
                repeat(topic),
                values[start:],
                repeat(None) if keys is None else keys[start:],
                repeat(places) if isinstance(places, int) else places[start:],
                chain(repeat(each, len(values) - start - 1), [last]),
                repeat(None),
                repeat(0) if timestamps is None else timestamps[start:],
                *([] if lists is None else [lists[start:]]),
            ]

        def in_bulk(start: int) -> int:
            if not native.module or each or lists:
                return start
            times, last = timestamps or 0, len(values) - 1
            return native.module.produce(
                self._client, topic, values, keys, places, times, start, last
            )

        try:
            self._queue(in_bulk, columns, len(values))
            self._client.poll(0)
        except KafkaException as failure:
            raise self._cause(failure, f"write to topic {topic}") from None

    def _queue(
        self,
        in_bulk: Callable[[int], int],
        columns: Callable[[int], list[Iterable[Any]]],
        count: int,
    ) -> None:
        """What does not go in bulk goes one by one, which also says why it could not."""
        done = 0
        while done < count:
            done = in_bulk(done)
            # `extend` keeps what it got before an exception, which tells where to go on.
            queued: list[None] = []
            try:
                queued.extend(map(self._client.produce, *columns(done)))
                return
            except BufferError:
                self._client.poll(0.05)
                done += len(queued)

    def _reconnect_if_lost(self, topic: str) -> None:
        """A transactional producer is replaced by its owner, since a new one fences others."""
        if (
            not self._closed
            and not len(self._client)
            and self._connection_check.is_lost(self._client, topic)
        ):
            lost, self._client = self._client, self._connect()
            close_in_time(lost.close, 0)

    def _look_up(self, topic: str) -> None:
        """Refuses a missing topic now, where librdkafka would wait for it to appear."""
        deadline = time.monotonic() + _PROPAGATION_SECONDS
        while is_legal(topic):
            with translating(f"write to topic {topic}"):
                error = self._client.list_topics(topic, REQUEST_SECONDS).topics[topic].error
            if error is None or kind_of(error) is Unavailable:
                self._known_topics.add(topic)
                return
            if kind_of(error) is not NotFound:
                raise translate(error, f"write to topic {topic}")
            if time.monotonic() > deadline:
                break
            time.sleep(0.1)
        raise no_topic(topic)

    def flush(self) -> dict[Partition, int]:
        with translating("write to Kafka"):
            # This wait is bounded, since librdkafka times out every queued record.
            while self._client.flush(0.1):
                # What is queued behind a failure of a transaction would only wait for that.
                if self._transactional and self._reports.has_failure:
                    break
        if failure := self._reports.take_failure():
            self._known_topics.clear()
            raise failure
        return dict(self._reports.written)

    def begin(self) -> None:
        with translating("begin a transaction"):
            self._client.begin_transaction()

    def commit(
        self,
        offsets: Offsets | None = None,
        consumer: Consumer | None = None,
        notes: Mapping[Partition, str] | None = None,
    ) -> None:
        if offsets:
            assert isinstance(consumer, KafkaConsumer), "offsets need their consumer"
            self._retrying(
                "commit offsets",
                self._send_offsets,
                topic_partitions(offsets, notes),
                consumer.generation(),
            )
        self._retrying("commit a transaction", self._client.commit_transaction)

    def _send_offsets(self, offsets: object, generation: object, seconds: float) -> None:
        """librdkafka's timeout does not run while it has no broker, which can be for good."""
        send = self._client.send_offsets_to_transaction
        seconds = min(seconds, self._transaction_seconds)
        try:
            call_in_time(send, offsets, generation, seconds, seconds=seconds + _GRACE_SECONDS)
        except TimeoutError:
            raise Unavailable("cannot commit offsets: the group's broker does not answer") from None

    def abort(self) -> None:
        self._retrying("abort a transaction", self._client.abort_transaction)
        self._reports.take_failure()
        self._known_topics.clear()
        # A transaction that has reached no broker aborts without one.
        if self._last_topic and not is_connected(self._client, self._last_topic):
            raise Unavailable("no broker can be reached")

    def _retrying(self, doing: str, call: Callable[..., None], *arguments: object) -> None:
        deadline = time.monotonic() + REQUEST_SECONDS
        while True:
            try:
                return call(*arguments, max(1.0, deadline - time.monotonic()))
            except KafkaException as failure:
                if not failure.args[0].retriable() or time.monotonic() > deadline:
                    raise self._cause(failure, doing) from None
            time.sleep(0.01)

    def _cause(self, failure: KafkaException, doing: str) -> TailraceError:
        """A broken transaction says only that it is broken. A record's report may say why."""
        error = translate(failure.args[0], doing)
        if not isinstance(error, Unavailable):
            return error
        try:
            self._client.poll(0)
        except KafkaException as fatal:
            return translate(fatal.args[0], doing)
        return self._reports.take_failure() or error

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            close_in_time(self._client.close)


class _Reports:
    """Takes delivery reports. It is apart from the producer so that the two form no cycle."""

    def __init__(self) -> None:
        self.written: dict[Partition, int] = {}
        self._failure: TailraceError | None = None

    def check(self, error: KafkaError | None, message: Any) -> None:
        # Records that only share a refused one's fate may be reported before it.
        if error is not None and (self._failure is None or issubclass(kind_of(error), Refused)):
            self._failure = translate(error, f"write to topic {message.topic()}")

    def track(self, error: KafkaError | None, message: Any) -> None:
        self.check(error, message)
        # A retry that the broker knew to be a repeat is acknowledged without an offset.
        if error is None and (offset := message.offset()) is not None and offset >= 0:
            self.written[Partition(message.topic(), message.partition())] = offset + 1

    @property
    def has_failure(self) -> bool:
        return self._failure is not None

    def take_failure(self) -> TailraceError | None:
        failure, self._failure = self._failure, None
        return failure
