"""The real broker that a run uses: its topics, loading them, and reading results back."""

import subprocess
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import closing, contextmanager
from pathlib import Path

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from bench.data import Message

PARTITIONS = 4
_SCRIPTS = Path(__file__).parents[1] / "scripts"


@contextmanager
def running_server(name: str) -> Iterator[str]:
    """A local server's address. It is stopped afterwards unless it was running already."""
    script = _SCRIPTS / name
    was_running = subprocess.run([script, "status"], capture_output=True).returncode == 0
    try:
        yield subprocess.check_output([script, "start"], text=True).split()[-1]
    finally:
        if not was_running:
            subprocess.run([script, "stop"], check=True)


class Topics:
    """One run's topics. All their names, and those of its groups, start with `prefix`."""

    def __init__(self, brokers: str, *names: str, partitions: int = PARTITIONS) -> None:
        self.brokers = brokers
        self.prefix = f"bench{uuid.uuid4().hex[:8]}"
        self._client = {"bootstrap.servers": brokers, "log_level": 3}
        self._admin = AdminClient(self._client)
        # Nexmark's events are dated in the past.
        wanted = [NewTopic(self[name], partitions, config={"retention.ms": "-1"}) for name in names]
        created = self._admin.create_topics(wanted)
        for future in created.values():
            future.result()

    def __getitem__(self, name: str) -> str:
        return f"{self.prefix}-{name}"

    def close(self) -> None:
        ours = [name for name in self._admin.list_topics(timeout=60).topics if self.prefix in name]
        wait(self._admin.delete_topics(ours).values(), timeout=60)

    def producer(self, options: dict[str, object]) -> Producer:
        shared = {"partitioner": "murmur2_random", "compression.type": "lz4"}
        return Producer(self._client | shared | options)

    def consumer(self, name: str, offsets: list[int]) -> Consumer:
        """Reads committed records."""
        options = {"group.id": self["reader"], "enable.auto.commit": False}
        consumer = Consumer(self._client | options | {"fetch.queue.backoff.ms": 10})
        consumer.assign([TopicPartition(self[name], n, at) for n, at in enumerate(offsets)])
        return consumer

    def stage(self, messages: Iterable[Message]) -> Callable[[], None]:
        """Writes messages in an open transaction, and gives the function that reveals them all."""
        producer = self.producer(
            {
                "transactional.id": self["loader"],
                "transaction.timeout.ms": 900_000,
                "linger.ms": 50,
                "batch.size": 256 * 1024,
            }
        )
        producer.init_transactions()
        producer.begin_transaction()
        for topic, key, value, timestamp in messages:
            while True:
                try:
                    producer.produce(self[topic], value, key, timestamp=timestamp)
                    break
                except BufferError:
                    producer.poll(0.02)
        producer.flush()
        return producer.commit_transaction

    @contextmanager
    def group_offsets(self, name: str, group: str) -> Iterator[Callable[[], int]]:
        """Gives a function that sums a group's offsets. It never joins the group."""
        partitions = [TopicPartition(self[name], n) for n in range(PARTITIONS)]
        with closing(Consumer(self._client | {"group.id": self[group]})) as consumer:
            yield lambda: sum(max(at.offset, 0) for at in consumer.committed(partitions, 60))

    def ends(self, name: str, level: IsolationLevel = IsolationLevel.READ_COMMITTED) -> list[int]:
        wanted = {TopicPartition(self[name], n): OffsetSpec.latest() for n in range(PARTITIONS)}
        found = self._admin.list_offsets(wanted, isolation_level=level)
        return [future.result().offset for _, future in sorted(found.items(), key=_number)]

    def read(self, name: str, each: Callable[[bytes, bytes | None], None]) -> list[int]:
        """Hands over every committed record, and gives the offset after each partition's last."""
        ends, after = self.ends(name), [0] * PARTITIONS
        with closing(self.consumer(name, after)) as consumer:
            while any(
                max(at.offset, 0) < ends[at.partition]
                for at in consumer.position(consumer.assignment())
            ):
                for message in consumer.consume(10_000, 0.1):
                    if message.error():
                        raise KafkaException(message.error())
                    each(message.key(), message.value())
                    after[message.partition()] = message.offset() + 1
        return after


def _number(item: tuple[TopicPartition, object]) -> int:
    return item[0].partition
