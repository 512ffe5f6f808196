"""The rows of a running query, as every front end reads them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from threading import Event

from tailrace.query.passed_over import PassedOver
from tailrace.runtime.outbox import Outbox
from tailrace.schema import Column, Row


class Tombstone(Row):
    """A row of a push query that stands for the deletion of its key."""

    __slots__ = ()


def client_rows(output: Outbox) -> list[Row]:
    return [Tombstone(row) if deleted else row for row, deleted in output.rows]


class Wait(Future[None]):
    """Stands among a query's batches where it cannot go on yet. It is done once the query can."""


def _ignore() -> None:
    pass


class Cursor:
    """A query's rows, a batch at a time. Whoever opened it must close it."""

    inline = False
    """Whether `fetch` and `close` return at once, so that an event loop may call them."""
    endless = False
    """Whether it is a push query, which does not end by itself."""
    row_key: tuple[int, ...] = ()
    """Of a push query that shows a table with its whole key: the columns that identify a row."""
    final_message: str | None = None
    """Once it has ended: "Limit Reached", "Query Completed" or None, as ksqlDB reports it."""
    passed_over: PassedOver | None = None
    """The records that it has left out so far, for not being readable or for being late."""
    completed_message: str | None = None
    limit_message: str | None = None

    def __init__(self, query_id: str, columns: Sequence[Column], limit: int | None = None) -> None:
        self.query_id = query_id
        self.columns = tuple(columns)
        self.stopped = False
        self.wake: Callable[[], None] = _ignore
        self._remaining = limit
        self._closers: list[Callable[[BaseException | None], None]] = []
        self._error: BaseException | None = None

    @property
    def warning(self) -> str | None:
        return self.passed_over.warning if self.passed_over else None

    def fetch(self) -> list[Row] | None:
        """The next rows, [] if there are none yet, or None at the end."""
        if self._remaining == 0:
            self.final_message = self.limit_message
            return None
        try:
            rows = None if self.stopped else self._fetch()
        except Exception as error:
            self._error = error
            raise
        if rows is None:
            self.final_message = self.completed_message
        elif self._remaining is not None:
            rows = rows[: self._remaining]
            self._remaining -= len(rows)
        return rows

    def _fetch(self) -> list[Row] | None:
        raise NotImplementedError

    def watch(self, wake: Callable[[], None]) -> None:
        """Has `wake` called, from any thread, when a `fetch` that gave [] is worth repeating."""
        self.wake = wake

    def _wake_after(self, wait: Wait) -> None:
        wait.add_done_callback(lambda _: self.wake())

    def stop(self) -> None:
        """Ends the query from any thread. Its reader still closes it."""
        self.stopped = True
        self.wake()

    def on_close(self, closer: Callable[[BaseException | None], None]) -> None:
        """Has `closer` called once, with the error that ended the query if there was one."""
        self._closers.append(closer)

    def close(self) -> None:
        self.stopped, self.wake = True, _ignore
        while self._closers:
            self._closers.pop()(self._error)

    def __iter__(self) -> Iterator[Row]:
        """Blocks for each row, and closes the cursor at the end."""
        ready = Event()
        self.watch(ready.set)
        try:
            while (rows := self.fetch()) is not None:
                yield from rows
                if not rows:
                    ready.wait()
                    ready.clear()
        finally:
            self.close()


class Listed(Cursor):
    """Rows that are already known."""

    inline = True

    def __init__(
        self, query_id: str, columns: Sequence[Column], rows: list[Row], limit: int | None = None
    ) -> None:
        super().__init__(query_id, columns, limit)
        self._rows = rows

    def _fetch(self) -> list[Row] | None:
        rows, self._rows = self._rows, []
        return rows or None


class Scan(Cursor):
    """Rows that are read as they are asked for. An empty batch gives a chance to stop."""

    def __init__(
        self,
        query_id: str,
        columns: Sequence[Column],
        batches: Iterable[list[Row] | Wait],
        limit: int | None = None,
    ) -> None:
        super().__init__(query_id, columns, limit)
        self._batches = iter(batches)

    def _fetch(self) -> list[Row] | None:
        for rows in self._batches:
            if isinstance(rows, Wait):
                self._wake_after(rows)
                return []
            if rows or self.stopped:
                return rows or None
        return None


class Push(Cursor):
    """A query that goes on until its limit, or until it is stopped."""

    inline = True
    endless = True
    limit_message: str | None = "Limit Reached"
