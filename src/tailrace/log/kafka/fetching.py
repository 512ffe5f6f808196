"""Takes what a consumer has fetched, with the native module or without it."""

import math
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, Message

from tailrace.log.interface import Batch, Partition
from tailrace.log.kafka import native
from tailrace.log.kafka.batch import MessageBatch
from tailrace.log.kafka.runs import Run, RunBatch


class Event(NamedTuple):
    """An error, or the end of a partition. They come among the records."""

    error: KafkaError
    partition: Partition
    offset: int


class Fetched:
    """The records and events of one poll."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._parts: list[Any] = []
        self.events: list[Event] = []

    def __bool__(self) -> bool:
        return bool(self._parts or self.events)

    def take(self, most: int, seconds: float) -> None:
        if native.module:
            self._take_runs(native.module, most, seconds)
        else:
            self._take_messages(most, seconds)

    def forget_records(self) -> None:
        self._parts = []

    def batch(self) -> Batch:
        return RunBatch(self._parts) if native.module else MessageBatch(self._parts)

    def _take_runs(self, module: native.Native, most: int, seconds: float) -> None:
        runs, events = module.consume(self._client, most, math.ceil(seconds * 1000))
        self._parts += map(Run._make, runs)
        for code, text, topic, number, offset in events:
            self.events.append(Event(KafkaError(code, text), Partition(topic, number), offset))

    def _take_messages(self, most: int, seconds: float) -> None:
        messages = self._client.consume(most, seconds)
        if any(map(Message.error, messages)):
            self.events += (
                Event(m.error(), Partition(m.topic(), m.partition()), m.offset())
                for m in messages
                if m.error() is not None
            )
            messages = [message for message in messages if message.error() is None]
        self._parts += messages
