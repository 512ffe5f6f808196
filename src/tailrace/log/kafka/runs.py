"""The native module's records as columns: runs of consecutive records of one partition."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import NamedTuple, TypeVar

from tailrace.log.interface import Batch, Headers, Partition, Record

T = TypeVar("T")


class Run(NamedTuple):
    topic: str
    partition: int
    keys: list[bytes | None]
    values: list[bytes | None]
    numbers: bytes
    """Each record's offset and timestamp, as 64-bit integers."""
    headers: dict[int, Headers]
    """By index, for the records that have any."""


class RunBatch:
    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs
        self._count = sum(len(run.values) for run in runs)

    def __len__(self) -> int:
        return self._count

    def values(self) -> list[bytes | None]:
        return _joined(run.values for run in self._runs)

    def keys(self) -> list[bytes | None]:
        return _joined(run.keys for run in self._runs)

    def offsets(self) -> list[int]:
        return _joined(_numbers(run)[::2].tolist() for run in self._runs)

    def timestamps(self) -> list[int]:
        return _joined(_numbers(run)[1::2].tolist() for run in self._runs)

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
        offset, timestamp = _numbers(run)[2 * at : 2 * at + 2]
        key, value, headers = run.keys[at], run.values[at], run.headers.get(at, ())
        return Record(run.topic, run.partition, offset, timestamp, key, value, headers)

    def records(self) -> list[Record]:
        places = self.topics(), self.partitions(), self.offsets(), self.timestamps()
        return list(map(Record, *places, self.keys(), self.values(), self.headers()))

    def by_partition(self) -> Mapping[Partition, Batch]:
        groups: dict[Partition, list[Run]] = {}
        for run in self._runs:
            groups.setdefault(Partition(run.topic, run.partition), []).append(run)
        return {partition: RunBatch(runs) for partition, runs in groups.items()}


def _numbers(run: Run) -> "memoryview[int]":
    return memoryview(run.numbers).cast("q")


def _joined(columns: Iterable[Iterable[T]]) -> list[T]:
    whole: list[T] = []
    for column in columns:
        whole += column
    return whole
