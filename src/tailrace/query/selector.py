"""The filter and projection that pull queries and scalable push queries share."""

from collections.abc import Iterable
from functools import lru_cache

from tailrace.functions import Registry
from tailrace.plan.transient import Selection
from tailrace.query.cursor import Tombstone
from tailrace.runtime.expressions import compile_predicate, compile_row
from tailrace.schema import Row
from tailrace.sources.reader import Change

_MAX_SHOWN_KEYS = 10_000


class Selector:
    def __init__(self, selection: Selection, functions: Registry) -> None:
        predicate = selection.predicate
        self.passes = compile_predicate(predicate, functions) if predicate else None
        self.project = compile_row(selection.projection, functions)
        self.is_table = selection.source.kind == "TABLE"
        self._key_positions = selection.key_positions

    def rows(self, changes: Iterable[Change]) -> list[Row]:
        rows = [change.row for change in changes if not change.deleted]
        return list(map(self.project, filter(self.passes, rows)))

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

    def rows(self, changes: Iterable[Change]) -> list[Row]:
        selector, rows = self._selector, []
        for change in changes:
            shows = not change.deleted and (not selector.passes or selector.passes(change.row))
            was_shown = self._note(change.key, shows)
            if shows:
                rows.append(selector.project(change.row))
            elif was_shown:
                rows.append(selector.tombstone(change.key))
        return rows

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
