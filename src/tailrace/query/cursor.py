"""The rows of a running query, as every front end reads them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from threading import Event

from tailrace.schema import Column, Row

FETCH_ROWS = 1024


class Tombstone(Row):
    """A row of a push query that stands for the deletion of its key."""

    __slots__ = ()


class Cursor:
    """A query's rows, a batch at a time. Whoever opened it must close it."""

    inline = False
    """Whether `fetch` and `close` return at once, so that an event loop may call them."""
    endless = False
    """Whether it is a push query, whose `fetch` may have nothing yet."""
    final_message: str | None = None
    """Once it has ended: "Limit Reached", "Query Completed" or None, as ksqlDB reports it."""

    def __init__(self, query_id: str, columns: Sequence[Column]) -> None:
        self.query_id = query_id
        self.columns = tuple(columns)
        self._closers: list[Callable[[BaseException | None], None]] = []
        self._error: BaseException | None = None

    def fetch(self) -> list[Row] | None:
        """The next rows, [] if there are none yet, or None at the end."""
        try:
            return self._fetch()
        except Exception as error:
            self._error = error
            raise

    def _fetch(self) -> list[Row] | None:
        raise NotImplementedError

    def watch(self, wake: Callable[[], None]) -> None:
        """Has `wake` called, from any thread, when a `fetch` that gave [] is worth repeating."""

    def on_close(self, closer: Callable[[BaseException | None], None]) -> None:
        """Has `closer` called once, with the error that ended the query if there was one."""
        self._closers.append(closer)

    def close(self) -> None:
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


class Scan(Cursor):
    """The rows of an iterable. It is inline when they are already in a list."""

    def __init__(self, query_id: str, columns: Sequence[Column], rows: Iterable[Row]) -> None:
        super().__init__(query_id, columns)
        self.inline = isinstance(rows, list)
        self._rows = iter(rows)

    def _fetch(self) -> list[Row] | None:
        return list(islice(self._rows, FETCH_ROWS)) or None
