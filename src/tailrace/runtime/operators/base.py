"""What operators share: the form of a record, and the calls that a task makes on them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

Record = tuple[Any, Any, int, Any]
"""A key, a row or None, a timestamp and a cause (see `causes`).

The key is packed as bytes on its way to and from state, and is a tuple at sources and sinks.
"""

Emit = Callable[[list[Record]], None]

SLICE = 512
"""How many records go through the operators together. More would outgrow the CPU's cache."""

STEP = 5000
"""How many entries one step of stored work may take."""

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
