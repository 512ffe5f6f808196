"""Takes what a consumer has fetched, with the native module or without it."""

import math
from collections.abc import Callable, Iterator, Sequence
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


class _Column(Sequence[Any]):
    """One field of some messages. It is only read when asked for, and most readers need few."""

    def __init__(self, read: Callable[[Any], Any], messages: list[Any]) -> None:
        self._read = read
        self._messages = messages

    def __len__(self) -> int:
        return len(self._messages)

    def __getitem__(self, index: Any) -> Any:
        return self._read(self._messages[index])

    def __iter__(self) -> Iterator[Any]:
        return map(self._read, self._messages)


def _run(topic: str, number: int, messages: list[Any]) -> Run:
    return Run(
        topic,
        number,
        _Column(_Message.offset, messages),
        _Column(lambda message: message.timestamp()[1], messages),
        _Column(_Message.key, messages),
        _Column(_Message.value, messages),
        sparse(map(_Message.headers, messages)) if any(map(_Message.headers, messages)) else {},
    )
