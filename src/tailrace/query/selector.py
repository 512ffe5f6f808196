"""The filter and projection that pull queries and scalable push queries share."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import zip_longest

from tailrace.functions import Registry
from tailrace.plan.transient import Selection
from tailrace.query.cursor import Tombstone
from tailrace.runtime.expressions import compile_predicate, compile_row
from tailrace.runtime.operators.base import SLICE
from tailrace.runtime.operators.chain import SPILL_SIZE, can_grow, has_length
from tailrace.schema import Row
from tailrace.sources.reader import Change

_MAX_SHOWN_KEYS = 10_000


class Selector:
    def __init__(self, selection: Selection, functions: Registry) -> None:
        predicate, arrays = selection.predicate, selection.arrays
        self.passes = compile_predicate(predicate, functions) if predicate else None
        self.project = compile_row(selection.projection, functions)
        self.is_table = selection.source.kind == "TABLE"
        self.can_grow = bool(arrays) or can_grow(selection.projection)
        """Whether the results may be much larger than the rows that they come from."""
        self._arrays = compile_row(arrays, functions) if arrays else None
        self._with_length = [i for i, e in enumerate(selection.projection) if has_length(e.type)]
        self._key_positions = selection.key_positions

    def rows(self, changes: Iterable[Change]) -> Iterator[Row]:
        rows: Iterable[Row] = filter(self.passes, [c.row for c in changes if not c.deleted])
        if arrays := self._arrays:
            rows = (
                row + items
                for row in rows
                for items in zip_longest(*(array or () for array in arrays(row)))
            )
        return map(self.project, rows)

    def sliced(self, results: Iterable[Row]) -> Iterator[list[Row]]:
        """At least one list. The later ones are computed only when they are asked for."""
        if not self.can_grow:
            yield list(results)
            return
        rows, size = [], 0
        for row in results:
            rows.append(row)
            size += sum(len(row[place] or ()) for place in self._with_length)
            if size > SPILL_SIZE or len(rows) >= SLICE:
                yield rows
                rows, size = [], 0
        yield rows

    def tombstone(self, key: Row) -> Row:
        return Tombstone(None if place is None else key[place] for place in self._key_positions)


selector_for = lru_cache(maxsize=256)(Selector)


class TableChanges:
    """One subscriber's view of a table, in which a row that stops passing is a deletion.

    It remembers which keys it has shown, up to a bound. Past that, every row that does not pass is
    reported as a deletion, which is more than the client needs but never less.
    """

    def __init__(self, selector: Selector) -> None:
        self._selector = selector
        self._shown: set[int] | None = set() if selector.passes else None

    def rows(self, changes: Iterable[Change]) -> Iterator[Row]:
        selector = self._selector
        for change in changes:
            shows = not change.deleted and (not selector.passes or selector.passes(change.row))
            was_shown = self._note(change.key, shows)
            if shows:
                yield selector.project(change.row)
            elif was_shown:
                yield selector.tombstone(change.key)

    def _note(self, key: Row, shows: bool) -> bool:
        if (shown := self._shown) is None:
            return True
        # Keys may hold arrays and structs, which have no hash of their own.
        mark = hash(repr(key))
        was_shown = mark in shown
        if not shows:
            shown.discard(mark)
        elif len(shown) < _MAX_SHOWN_KEYS:
            shown.add(mark)
        elif not was_shown:
            self._shown = None
        return was_shown
