"""librdkafka's messages as columns. `map` over a C method keeps the loop out of Python."""

from collections.abc import Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

import confluent_kafka

from tailrace.log.interface import Batch, Headers, Partition, Record

# Its accessors are typed as optional for the sake of error events, which never get here.
_Message: Any = confluent_kafka.Message
_time = itemgetter(1)


class MessageBatch:
    def __init__(self, messages: list[Any]) -> None:
        self._messages = messages

    def __len__(self) -> int:
        return len(self._messages)

    def values(self) -> list[bytes | None]:
        return list(map(_Message.value, self._messages))

    def keys(self) -> list[bytes | None]:
        return list(map(_Message.key, self._messages))

    def offsets(self) -> list[int]:
        return list(map(_Message.offset, self._messages))

    def timestamps(self) -> list[int]:
        return list(map(_time, map(_Message.timestamp, self._messages)))

    def headers(self) -> list[Headers]:
        if not any(map(_Message.headers, self._messages)):
            return [()] * len(self._messages)
        return [headers or () for headers in map(_Message.headers, self._messages)]

    def topics(self) -> list[str]:
        return list(map(_Message.topic, self._messages))

    def partitions(self) -> list[int]:
        return list(map(_Message.partition, self._messages))

    def record(self, index: int) -> Record:
        return _record(self._messages[index])

    def records(self) -> list[Record]:
        return list(map(_record, self._messages))

    def by_partition(self) -> Mapping[Partition, Batch]:
        groups: dict[Partition, list[Any]] = {}
        for topic, of_topic in groupby(self._messages, _Message.topic):
            for number, run in groupby(of_topic, _Message.partition):
                groups.setdefault(Partition(topic, number), []).extend(run)
        return {partition: MessageBatch(messages) for partition, messages in groups.items()}


def _record(message: Any) -> Record:
    return Record(
        message.topic(),
        message.partition(),
        message.offset(),
        message.timestamp()[1],
        message.key(),
        message.value(),
        message.headers() or (),
    )
