"""Sums records up by key before they reach their groups, where that saves work."""

from collections.abc import Iterable

from tailrace.functions import Registry
from tailrace.plan.logical import nodes
from tailrace.runtime.operators.aggregates.folding import Folding, states_of
from tailrace.runtime.operators.base import Emit, Operator, Record, slices
from tailrace.runtime.state import MemoryDisk, State

_MOST_GROUPS = 50_000
_MOST_RECORDS = 200_000
"""This bounds the values of DISTINCT calls."""
_SAMPLE_RECORDS = 4096
_PAUSE = 30
"""After summing has failed to halve some records, this many times as many pass as they are."""


class Partials:
    """The aggregates' states over the records since the last `take`, for `Groups.merge`."""

    def __init__(self, step: nodes.Aggregate, functions: Registry) -> None:
        self._store = State(MemoryDisk()).open(1)
        self._fold = Folding(step, functions, None).fold(self._store, "commit")

    def __len__(self) -> int:
        return len(self._store.cache)

    def add(self, slots: Iterable[bytes], records: list[Record]) -> None:
        self._fold(slots, records)

    def take(self) -> list[Record]:
        groups = zip(*self._store.cache.columns(0, len(self)), strict=True)
        taken = [(slot, states_of(group), group.time, group.due) for slot, group in groups]
        self._store.cache.clear()
        self._store.dirty.clear()
        return taken


class Combine(Operator):
    """Sends one record a key in each commit, for as long as keys repeat."""

    def __init__(self, partials: Partials, send_partials: Emit, send_records: Emit) -> None:
        self._partials = partials
        self._send_partials, self._send_records = send_partials, send_records
        self._summed = self._to_pass = 0

    def __call__(self, records: list[Record]) -> None:
        if self._to_pass > 0:
            self._to_pass -= len(records)
            self._send_records(records)
            return
        self._partials.add([record[0] for record in records], records)
        self._summed += len(records)
        if len(self._partials) >= _MOST_GROUPS or self._summed >= _MOST_RECORDS:
            self.flush()

    def flush(self) -> None:
        if _SAMPLE_RECORDS <= self._summed < 2 * len(self._partials):
            self._to_pass = _PAUSE * self._summed
        self._summed = 0
        for records in slices(self._partials.take()):
            self._send_partials(records)
