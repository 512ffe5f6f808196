"""The topics and groups of a Kafka cluster."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
    admin,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

from tailrace.errors import Unavailable
from tailrace.log.batch import Partition
from tailrace.log.interface import (
    WANTED_REPLICAS,
    Committed,
    Consumer,
    Offsets,
    Producer,
    Topic,
    partitions_of,
)
from tailrace.log.kafka.clients import REQUEST_SECONDS, ConnectionCheck, make_client
from tailrace.log.kafka.consumer import KafkaConsumer
from tailrace.log.kafka.errors import code_of, kind_of, translate
from tailrace.log.kafka.producer import KafkaProducer
from tailrace.log.names import check_topic, is_legal, no_partition, no_topic
from tailrace.log.retention import wanted_retention

T = TypeVar("T")

_MISSING = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)
_ATTEMPTS_A_CLIENT = 30
# A client sends requests to the broker that it last heard of, and waits for it although it is dead.
# So a lookup, which is safe to repeat, gets a short time at first, and then a new client.
_LOOKUPS = ("describe_topics", "describe_configs", "list_offsets")
_LOOKUP_SECONDS = (3.0, 3.0, 4.0, 10.0)
# The client leaves most of these classes out of its type annotations.
_admin_types: Any = admin
OffsetSpec = _admin_types.OffsetSpec


class KafkaLog:
    def __init__(self, servers: str, options: Mapping[str, str]) -> None:
        self._servers = servers
        self._options = {**options, "bootstrap.servers": servers}
        self._last_error: list[str] = [""]
        last_error = self._last_error

        def remember(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                last_error[0] = error.str()

        self._connect = partial(
            make_client, admin.AdminClient, self._options, {"error_cb": remember}
        )
        self._admin: Any = self._connect()
        self._connection_check = ConnectionCheck()
        self._last_topic: str | None = None

    def _ask(self, doing: str, request: Callable[[Any], T], ignore: Iterable[int] = ()) -> T | None:
        """Repeats a request while leaders and coordinators move. None for an ignored error."""
        deadline = time.monotonic() + REQUEST_SECONDS
        attempts = 0
        while True:
            attempts += 1
            if self._connection_check.is_lost(self._admin, self._last_topic):
                self._replace(self._admin)
            client = self._admin
            try:
                return request(client)
            except KafkaException as failure:
                if code_of(failure) in ignore:
                    return None
                error = failure.args[0]
            finally:
                client.poll(0)
            # After a broker's restart, a client can hold on to old leaders for half a minute.
            if error.code() == KafkaError._TIMED_OUT or attempts % _ATTEMPTS_A_CLIENT == 0:
                self._replace(client)
            final = kind_of(error) is not Unavailable or error.code() == KafkaError.NON_EMPTY_GROUP
            if final or time.monotonic() > deadline:
                hint = f"check the brokers at {self._servers}. {self._last_error[0]}".strip()
                raise translate(error, doing, hint)
            time.sleep(0.05)

    def _replace(self, client: Any) -> None:
        """Unless another thread has, or the log is closed."""
        if self._admin is client and not isinstance(client, _Closed):
            self._admin = self._connect()

    def _call(
        self,
        doing: str,
        method: str,
        subject: object,
        ignore: Iterable[int] = (),
        **options: object,
    ) -> dict[Any, Any]:
        timeouts = list(_LOOKUP_SECONDS) if method in _LOOKUPS else [REQUEST_SECONDS]

        def request(client: Any) -> dict[Any, Any]:
            try:
                seconds = min(timeouts[0], REQUEST_SECONDS)
                futures = getattr(client, method)(subject, request_timeout=seconds, **options)
                results = {key: future.result() for key, future in futures.items()}
            except KafkaException as failure:
                if code_of(failure) == KafkaError._TIMED_OUT and len(timeouts) > 1:
                    del timeouts[0]
                raise
            self._connection_check.heard()
            return results

        return self._ask(doing, request, ignore) or {}

    def topics(self) -> list[Topic]:
        def request(client: Any) -> list[Topic]:
            names = sorted(client.list_topics(timeout=REQUEST_SECONDS).topics)
            if not names:
                return []
            futures = client.describe_topics(
                TopicCollection(names), request_timeout=REQUEST_SECONDS
            )
            # One may be deleted between the two requests.
            return [
                _topic(futures[name].result())
                for name in names
                if not (failure := futures[name].exception()) or code_of(failure) not in _MISSING
            ]

        return self._ask("list topics", request) or []

    def topic(self, name: str) -> Topic | None:
        if not is_legal(name):
            return None
        self._last_topic = name
        found = self._call(
            f"describe topic {name}", "describe_topics", TopicCollection([name]), _MISSING
        )
        return _topic(found[name]) if found else None

    def create_topic(
        self,
        name: str,
        partitions: int,
        *,
        replicas: int | None = None,
        config: Mapping[str, str] | None = None,
    ) -> Topic:
        check_topic(name, partitions)
        # Look first, since an account with only read access would be refused the creation.
        if self.topic(name):
            return self._once_usable(name, 1)
        # Metadata leaves out brokers that are down, so only the controller can count them.
        counts = [replicas] if replicas else range(WANTED_REPLICAS, 0, -1)
        for count in counts:
            safe = {"min.insync.replicas": "2"} if count >= WANTED_REPLICAS else {}
            new = NewTopic(name, partitions, count, config=safe | dict(config or {}))
            ignored = [KafkaError.TOPIC_ALREADY_EXISTS]
            ignored += [KafkaError.INVALID_REPLICATION_FACTOR] if count != counts[-1] else []
            if self._call(f"create topic {name}", "create_topics", [new], ignored):
                break
        return self._once_usable(name, 1)

    def _once_usable(self, name: str, partitions: int) -> Topic:
        """Waits until every partition has a leader that answers."""
        deadline = time.monotonic() + REQUEST_SECONDS
        while time.monotonic() < deadline:
            topic = self.topic(name)
            if topic and topic.partitions >= partitions:
                wanted = {TopicPartition(*p): OffsetSpec.latest() for p in partitions_of(topic)}
                unknown = [*_MISSING, KafkaError._UNKNOWN_PARTITION]
                if self._call(f"reach topic {name}", "list_offsets", wanted, unknown):
                    return topic
            time.sleep(0.02)
        raise Unavailable(f"topic {name} was created, but its partitions have no leaders yet")

    def retention_ms(self, name: str) -> int | None:
        entry = self._config_entries(name).get("retention.ms")
        own = _admin_types.ConfigSource.DYNAMIC_TOPIC_CONFIG
        is_own = entry and entry.source in (own, own.value)
        return wanted_retention(int(entry.value)) if entry and is_own else None

    def settings(self, name: str) -> dict[str, str]:
        entries = self._config_entries(name).items()
        return {key: entry.value for key, entry in entries if entry.value is not None}

    def _config_entries(self, name: str) -> dict[str, Any]:
        if not is_legal(name):
            return {}
        resource = _admin_types.ConfigResource("topic", name)
        hidden = [*_MISSING, KafkaError.TOPIC_AUTHORIZATION_FAILED]
        doing = f"read the settings of topic {name}"
        return dict(self._call(doing, "describe_configs", [resource], hidden).get(resource, {}))

    def configure(self, name: str, settings: Mapping[str, str]) -> None:
        operation = _admin_types.AlterConfigOpType.SET
        entries = [
            _admin_types.ConfigEntry(key, value, incremental_operation=operation)
            for key, value in settings.items()
        ]
        resource = _admin_types.ConfigResource("topic", name, incremental_configs=entries)
        self._call(f"change the settings of topic {name}", "incremental_alter_configs", [resource])

    def add_partitions(self, name: str, total: int) -> None:
        check_topic(name, total)
        if not (topic := self.topic(name)):
            raise no_topic(name)
        if total > topic.partitions:
            more = [NewPartitions(name, total)]
            self._call(f"add partitions to {name}", "create_partitions", more)
            self._once_usable(name, total)

    def delete_topic(self, name: str) -> None:
        if not is_legal(name):
            return
        doomed = self.topic(name)
        self._call(f"delete topic {name}", "delete_topics", [name], _MISSING)
        deadline = time.monotonic() + REQUEST_SECONDS
        while doomed and self.topic(name) == doomed and time.monotonic() < deadline:
            time.sleep(0.02)

    def starts(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())

    def ends(
        self, partitions: Iterable[Partition], *, uncommitted: bool = False
    ) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.latest(), uncommitted)

    def offsets_at(self, partitions: Iterable[Partition], timestamp: int) -> dict[Partition, int]:
        # The ends come first, or a record that arrived between the two would be skipped.
        ends = self.ends(partitions)
        found = self._offsets(ends, OffsetSpec.for_timestamp(max(timestamp, 0)))
        return {p: offset if offset >= 0 else ends[p] for p, offset in found.items()}

    def _offsets(
        self, partitions: Iterable[Partition], which: object, uncommitted: bool = False
    ) -> dict[Partition, int]:
        wanted = {TopicPartition(*partition): which for partition in partitions}
        if not wanted:
            return {}
        self._require(Partition(handle.topic, handle.partition) for handle in wanted)
        level = IsolationLevel.READ_UNCOMMITTED if uncommitted else IsolationLevel.READ_COMMITTED
        topics = ", ".join(sorted({handle.topic for handle in wanted}))
        found = self._call(
            f"read the offsets of {topics}", "list_offsets", wanted, isolation_level=level
        )
        return {Partition(h.topic, h.partition): result.offset for h, result in found.items()}

    def _require(self, partitions: Iterable[Partition]) -> None:
        """Refuses missing partitions now, where librdkafka would wait for their leaders."""
        for name, highest in dict(sorted(partitions)).items():
            topic = self.topic(name)
            if not topic or highest >= topic.partitions:
                raise no_partition(name, highest) if topic else no_topic(name)

    def purge(self, before: Offsets) -> None:
        self._require(before)
        if handles := [TopicPartition(*p, offset) for p, offset in before.items()]:
            self._call("purge records", "delete_records", handles)

    def committed(self, group: str, partitions: Iterable[Partition]) -> dict[Partition, Committed]:
        if not (wanted := list(partitions)):
            return {}
        # The admin client's request crashes the process when the group's coordinator has moved.
        options = {**self._options, "isolation.level": "read_committed"}
        with closing(KafkaConsumer(options, group, None)) as consumer:
            doing = f"read the offsets of group {group}"
            return self._ask(doing, lambda _: consumer.committed(wanted)) or {}

    def delete_group(self, group: str) -> None:
        gone = [KafkaError.GROUP_ID_NOT_FOUND]
        self._call(f"delete group {group}", "delete_consumer_groups", [group], gone)

    def consumer(
        self,
        group: str | None = None,
        *,
        member: str | None = None,
        options: Mapping[str, str] | None = None,
    ) -> Consumer:
        return KafkaConsumer({**self._options, **(options or {})}, group, member)

    def producer(
        self, transactional_id: str | None = None, *, options: Mapping[str, str] | None = None
    ) -> Producer:
        return KafkaProducer({**self._options, **(options or {})}, transactional_id)

    def close(self) -> None:
        # librdkafka ends the client when its last request is answered and nothing refers to it.
        self._admin = _Closed()


class _Closed:
    def __getattr__(self, name: str) -> Any:
        raise Unavailable("the connection to Kafka is closed")


def _topic(description: Any) -> Topic:
    partitions = description.partitions
    replicas = len(partitions[0].replicas) if partitions else 0
    return Topic(description.name, len(partitions), replicas, str(description.topic_id))
