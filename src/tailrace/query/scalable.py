"""A scalable push query: a selection over a shared feed, with no thread or consumer of its own."""

from collections.abc import Iterator, Sequence

from tailrace.query.changes import Change
from tailrace.query.cursor import Push
from tailrace.query.feed import Subscription
from tailrace.query.selector import Selector, TableChanges
from tailrace.schema import Column, Row


class ScalablePush(Push):
    """It gives the batches of `history` first, then what the subscription delivers."""

    def __init__(
        self,
        query_id: str,
        columns: Sequence[Column],
        limit: int | None,
        selector: Selector,
        subscription: Subscription,
        history: Iterator[list[Change]] | None = None,
    ) -> None:
        super().__init__(query_id, columns, limit)
        self._select = TableChanges(selector).rows if selector.is_table else selector.rows
        self._subscription = subscription
        self._history = history
        subscription.wake = lambda: self.wake()

    def _fetch(self) -> list[Row] | None:
        if self._history:
            if (batch := next(self._history, None)) is not None:
                self.wake()
                return self._select(batch)
            self._history = None
        changes = self._subscription.take()
        return None if changes is None else self._select(changes)
