"""A scalable push query: a selection over a shared reader, with no thread of its own."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tailrace.query.cursor import Push, Wait
from tailrace.query.push.shared_reader import Subscription
from tailrace.query.selector import Selector, TableChanges
from tailrace.schema import Column, Row
from tailrace.sources.reader import Change


class Joined(NamedTuple):
    subscription: Subscription
    history: Iterator[list[Change]] | None = None


class ScalablePush(Push):
    """Once it has joined, it gives the history first, then what the subscription delivers."""

    def __init__(
        self,
        query_id: str,
        columns: Sequence[Column],
        limit: int | None,
        selector: Selector,
        joining: Iterator[Joined | Wait],
    ) -> None:
        super().__init__(query_id, columns, limit)
        self._select = TableChanges(selector).rows if selector.is_table else selector.rows
        self._sliced = selector.sliced
        self._slices: Iterator[list[Row]] = iter(())
        self._joining = joining
        self._subscription: Subscription | None = None
        self._history: Iterator[list[Change]] | None = None
        self._join()

    def _join(self) -> Subscription | None:
        step = next(self._joining)
        # Joining talks to brokers, which an event loop must not.
        self.inline = isinstance(step, Joined)
        if isinstance(step, Joined):
            self._subscription, self._history = step
            step.subscription.wake = lambda: self.wake()
        else:
            self._wake_after(step)
        return self._subscription

    def _fetch(self) -> list[Row] | None:
        if not (subscription := self._subscription or self._join()):
            return []
        if rows := next(self._slices, None):
            return rows
        changes: Sequence[Change] | None = next(self._history, None) if self._history else None
        if changes is not None:
            self.wake()
        elif (changes := subscription.take()) is None:
            return None
        self._slices = self._sliced(self._select(changes))
        return next(self._slices)
