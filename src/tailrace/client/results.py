"""What the Python API gives back: finished results, and subscriptions to push queries."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import RLock
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tailrace.client.protocol import Column, End, Rows, Start
from tailrace.client.types import parse, reader
from tailrace.errors import TailraceError

if TYPE_CHECKING:
    import pandas
    import pyarrow

Frames = Generator[Start | Rows | End, None, None]


def python_rows(columns: Sequence[Column], rows: Sequence[Any]) -> list[tuple[Any, ...]]:
    readers = [reader(parse(column.type)) for column in columns]
    return [tuple(read(value) for read, value in zip(readers, row, strict=True)) for row in rows]


@dataclass(frozen=True)
class Result:
    """The outcome of one statement: its rows, or a message."""

    columns: list[Column]
    rows: list[tuple[Any, ...]]
    message: str | None = None

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def to_dicts(self) -> list[dict[str, Any]]:
        names = [column.name for column in self.columns]
        return [dict(zip(names, row, strict=True)) for row in self.rows]

    def to_arrow(self) -> "pyarrow.Table":
        from tailrace.client.arrow import table

        return table(self.columns, self.rows)

    def to_pandas(self) -> "pandas.DataFrame":
        """Needs pandas. Integer columns with NULLs hold objects, since floats would round them."""
        return self.to_arrow().to_pandas(integer_object_nulls=True, maps_as_pydicts="strict")


class Change(NamedTuple):
    row: dict[str, Any]
    deleted: bool
    """Whether the row's key has left the table."""


class Subscription:
    """A running push query. Iterating blocks for each change; any thread may close it."""

    def __init__(self, start: Start, frames: Frames, stop: Callable[[str], None]) -> None:
        self.columns = start.columns
        self._query_id = start.query_id if start.endless else None
        self._frames = frames
        self._stop = stop
        self._changes: deque[Change] = deque()
        self._reading = RLock()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Change:
        with self._reading:
            while not self._changes:
                frame = next(self._frames)
                if isinstance(frame, Rows):
                    self._changes.extend(self._read(frame))
                else:
                    self._query_id = None
                    self._frames.close()
            return self._changes.popleft()

    def close(self) -> None:
        # Ending the query on the node is what releases a thread that is blocked on it.
        if query_id := self._query_id:
            self._query_id = None
            with suppress(TailraceError):
                self._stop(query_id)
        with self._reading:
            self._frames.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, frame: Rows) -> Iterator[Change]:
        deleted = set(frame.deleted)
        rows = Result(self.columns, python_rows(self.columns, frame.rows)).to_dicts()
        return (Change(row, index in deleted) for index, row in enumerate(rows))
