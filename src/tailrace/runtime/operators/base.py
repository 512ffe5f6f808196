"""What operators share: the form of a record, and the calls that a task makes on them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

Record = tuple[Any, Any, int, Any]
"""A key, a row or None, a timestamp and a cause (see `provenance`).

The key is packed as bytes on its way to and from state, and is a tuple at sources and sinks.
"""

Emit = Callable[[list[Record]], None]
EmitMerged = Callable[[list[Record], list[int]], None]
"""Takes records, and the channel on which each arrived."""
Late = Callable[[Record, str], None]
"""Takes a record that came too late, and the reason for its dead letter."""

SLICE = 512
"""How many records go through the operators together. More would outgrow the CPU's cache."""

STEP = 5000
"""How many entries one step of stored work may take."""

NEVER = (1 << 63) - 1
"""Later than any time."""

T = TypeVar("T")


def slices(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while part := list(islice(rest, SLICE)):
        yield part


class Operator:
    """One that keeps something back between batches."""

    @property
    def pending(self) -> bool:
        """Whether it has work that needs no more input."""
        return False

    def work(self) -> None:
        """Does a bounded step of that work. The state says where to go on after a commit."""

    def flush(self) -> None:
        """Emits or stores all that it holds only in memory, since a commit follows."""


class TimedOperator(Operator):
    """One that closes, expires or rejects by time. The watermark is all that it knows of time."""

    watermark = -1
    reach = 0
    """How far the watermark must pass the latest record for every result to be out."""
    holds_rows = False
    """Whether it emits some rows only once the watermark has passed their times."""

    awaits_ties = False
    """Whether rows at the watermark itself wait until `input_is_quiet`."""
    input_is_quiet = False
    fan_out = 1
    """How many entries one record may change."""

    def advance(self, watermark: int) -> None:
        self.watermark = watermark

    def deadline(self, time: int) -> int:
        """Before the watermark gets here, it has no bearing on a record of this time.

        So records can be taken in batches, with `advance` between them only where it matters.
        """
        raise NotImplementedError

    @property
    def earliest_held(self) -> int:
        """The least time of the rows that it has yet to emit."""
        return NEVER


class Relay(TimedOperator):
    """Passes merged records on as they are."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit

    def deadline(self, time: int) -> int:
        return NEVER

    def __call__(self, records: list[Record], channels: list[int]) -> None:
        self._emit(records)
