"""What operators share: the form of a record, and the calls that a task makes on them."""

from collections.abc import Callable
from typing import Any

Record = tuple[Any, Any, int, Any]
"""A key, a row or None, a timestamp and a cause (see `causes`).

The key is packed as bytes on its way to and from state, and is a tuple at sources and sinks.
"""

Emit = Callable[[list[Record]], None]

STEP = 5000
"""How many entries one step of stored work may take."""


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
