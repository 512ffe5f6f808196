"""Records, one at a time and by column."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, repeat
from operator import attrgetter
from typing import Any, NamedTuple, Self

Headers = Sequence[tuple[str, bytes | None]]


class Partition(NamedTuple):
    topic: str
    number: int


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class Run(NamedTuple):
    """Consecutive records of one partition, by column."""

    topic: str
    partition: int
    offsets: Sequence[int]
    timestamps: Sequence[int]
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Mapping[int, Headers]
    """By index, for the records that have any."""


class Batch:
    """Records in the order that they were read. Each call for a column builds a new list."""

    def __init__(self, runs: Sequence[Run] = ()) -> None:
        self._runs = runs
        self._count = sum(len(run.values) for run in runs)

    @classmethod
    def of(cls, records: Iterable[Record]) -> Self:
        runs = []
        for (topic, partition), run in groupby(records, attrgetter("topic", "partition")):
            _, _, offsets, timestamps, keys, values, headers = zip(*run, strict=True)
            runs.append(Run(topic, partition, offsets, timestamps, keys, values, sparse(headers)))
        return cls(runs)

    def __len__(self) -> int:
        return self._count

    def values(self) -> list[bytes | None]:
        return _joined(run.values for run in self._runs)

    def keys(self) -> list[bytes | None]:
        return _joined(run.keys for run in self._runs)

    def offsets(self) -> list[int]:
        return _joined(run.offsets for run in self._runs)

    def timestamps(self) -> list[int]:
        return _joined(run.timestamps for run in self._runs)

    def headers(self) -> list[Headers]:
        if not any(run.headers for run in self._runs):
            return [()] * self._count
        return [run.headers.get(at, ()) for run in self._runs for at in range(len(run.values))]

    def topics(self) -> list[str]:
        return _joined(repeat(run.topic, len(run.values)) for run in self._runs)

    def partitions(self) -> list[int]:
        return _joined(repeat(run.partition, len(run.values)) for run in self._runs)

    def record(self, index: int) -> Record:
        at = range(self._count)[index]
        for run in self._runs:
            if at < len(run.values):
                break
            at -= len(run.values)
        place = run.topic, run.partition, run.offsets[at], run.timestamps[at]
        return Record(*place, run.keys[at], run.values[at], run.headers.get(at, ()))

    def records(self) -> list[Record]:
        places = self.topics(), self.partitions(), self.offsets(), self.timestamps()
        return list(map(Record, *places, self.keys(), self.values(), self.headers()))

    def by_partition(self) -> dict[Partition, "Batch"]:
        groups: dict[Partition, list[Run]] = {}
        for run in self._runs:
            groups.setdefault(Partition(run.topic, run.partition), []).append(run)
        return {partition: Batch(runs) for partition, runs in groups.items()}


def sparse(headers: Iterable[Headers | None]) -> dict[int, Headers]:
    """Each record's headers, in the form that a `Run` holds them."""
    return {at: found for at, found in enumerate(headers) if found}


def _joined(columns: Iterable[Iterable[Any]]) -> list[Any]:
    whole: list[Any] = []
    for column in columns:
        # The native module's numbers are memory views, which `tolist` unpacks fastest.
        whole += column.tolist() if isinstance(column, memoryview) else column
    return whole
