"""Takes what a consumer has fetched, with the native module or without it."""

import math
from itertools import groupby
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, Message

from tailrace.log.batch import Batch, Partition, Run, sparse
from tailrace.log.kafka import native

# Its accessors are typed as optional for the sake of events, which are taken out first.
_Message: Any = Message


class Event(NamedTuple):
    """An error, or the end of a partition. They come among the records."""

    error: KafkaError
    partition: Partition
    offset: int


class Fetched:
    """The records and events of one poll."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._runs: list[Run] = []
        self.events: list[Event] = []

    def __bool__(self) -> bool:
        return bool(self._runs or self.events)

    def take(self, most: int, seconds: float) -> None:
        if native.module:
            self._take_runs(native.module, most, seconds)
        else:
            self._take_messages(most, seconds)

    def forget_records(self) -> None:
        self._runs = []

    def batch(self) -> Batch:
        return Batch(self._runs)

    def _take_runs(self, module: native.Native, most: int, seconds: float) -> None:
        runs, events = module.consume(self._client, most, math.ceil(seconds * 1000))
        for topic, number, keys, values, numbers, headers in runs:
            pairs = memoryview(numbers).cast("q")
            self._runs.append(Run(topic, number, pairs[::2], pairs[1::2], keys, values, headers))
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
        for topic, of_topic in groupby(messages, _Message.topic):
            for number, run in groupby(of_topic, _Message.partition):
                self._runs.append(_run(topic, number, list(run)))


def _run(topic: str, number: int, messages: list[Any]) -> Run:
    # `map` over a C method keeps the loops out of Python.
    return Run(
        topic,
        number,
        list(map(_Message.offset, messages)),
        [time for _, time in map(_Message.timestamp, messages)],
        list(map(_Message.key, messages)),
        list(map(_Message.value, messages)),
        sparse(map(_Message.headers, messages)),
    )
