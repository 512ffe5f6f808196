"""Answers a repeated lookup by key without parsing or planning it again.

Applications send one statement over and over with another key at its end. The text before that
key names what was planned the first time.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any, Generic, NamedTuple, TypeVar

from tailrace.errors import TailraceError
from tailrace.plan.transient import Pull
from tailrace.query.cursor import Cursor, Listed
from tailrace.query.passed_over import PassedOver
from tailrace.query.queries import Queries
from tailrace.query.selector import Selector, selector_for
from tailrace.query.table_cache.cache import Behind, TableCache
from tailrace.query.table_cache.owners import Wanted
from tailrace.schema import BIGINT, INTEGER, STRING, Column, Row, Source, SqlType
from tailrace.sources.reader import Change
from tailrace.sql import tree

T = TypeVar("T")

_MAX_SHAPES = 1024
_MAX_TEXT = 2048
# With no quote, variable or comment before it, the last literal is certain to be the key.
_LOOKUP = re.compile(r"([^'$/=-]*+=)\s*+(-?[0-9]{1,18}|'[^'$]*+')\s*+;?\s*+")


@dataclass(frozen=True)
class _Lookup(Generic[T]):
    table: Source
    cache: TableCache | None
    """None if this node keeps none of the table's keys."""
    selector: Selector
    columns: tuple[Column, ...]
    read_key: Callable[[str], Any]
    note: T


class Forwarded(NamedTuple, Generic[T]):
    """A lookup of a key that another node keeps."""

    lookup: _Lookup[T]
    key: Row
    group: Hashable
    """Equal for those that one call to that node can answer."""


class Lookups(Generic[T]):
    """Each remembered shape carries a note of the caller's."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._shapes: dict[str, _Lookup[T]] = {}
        self._waiting: dict[object, str] = {}
        """The topic of each shape that waits for its cache, unless it has been written since."""
        self._lock = Lock()

    def answer(self, text: str) -> tuple[Cursor | Forwarded[T], T] | None:
        """Never blocks. None unless the shape is known and its cache is following its topic."""
        if not (match := _LOOKUP.fullmatch(text)) or not (known := self._shapes.get(match[1])):
            return None
        if self._queries.is_stale or (value := known.read_key(match[2])) is None:
            return None
        cache, key = known.cache, (value,)
        if cache and cache.error:
            return None
        if cache and cache.holds(key):
            cursor = self._cursor(known, cache.get(key), cache.passed_over)
            return (cursor, known.note) if cursor else None
        owner = self._queries.owners.remote_owner(known.table, key)
        return (Forwarded(known, key, (known.table, owner)), known.note) if owner else None

    def forward(self, group: Sequence[Forwarded[T]]) -> Sequence[Cursor | None]:
        """Blocks. None for those that must go the long way, which waits and reports errors."""
        found: dict[Row, list[Change]] = {each.key: [] for each in group}
        table, passed_over = group[0].lookup.table, PassedOver()
        try:
            for changes in self._queries.owners.read(table, Wanted(list(found)), None, passed_over):
                for change in changes:
                    found.get(change.key[:1], []).append(change)
        except (Behind, TailraceError):
            return [None] * len(group)
        return [self._cursor(each.lookup, found[each.key], passed_over) for each in group]

    def _cursor(
        self, lookup: _Lookup[T], changes: list[Change], passed_over: PassedOver
    ) -> Cursor | None:
        rows = [lookup.selector.project(change.row) for change in changes]
        cursor = Listed(self._queries.pull_id(), lookup.columns, rows)
        cursor.passed_over = passed_over
        return None if passed_over.is_everything else cursor

    def remember(self, text: str, select: tree.Select, pull: Pull, note: T) -> None:
        source = pull.selection.source
        match = len(text) <= _MAX_TEXT and _LOOKUP.fullmatch(text)
        if not match or source.kind != "TABLE" or not pull.keys or len(source.key_fields) != 1:
            return
        read_key = _KEY_READERS.get(source.key_fields[0].type)
        if (
            not read_key
            or pull.selection.arrays
            or not _compares_a_column_to_a_literal(select.where)
        ):
            return
        share, earlier = self._queries.owners.share(source), self._shapes.get(match[1])
        # Clients that cannot use a known shape, as on a WebSocket, come this way for every key.
        if share and earlier and earlier.cache and not earlier.cache.error:
            return
        selector = selector_for(pull.selection, self._queries.functions)
        ticket = object()
        with self._lock:
            self._waiting[ticket] = source.topic
        try:
            keeps_keys = share != frozenset()
            cache = self._queries.cache(source, None, share, share) if keeps_keys else None
            known = _Lookup(source, cache, selector, pull.columns, read_key, note)
            with self._lock:
                if len(self._shapes) >= _MAX_SHAPES:
                    self._shapes.clear()
                if ticket in self._waiting:
                    self._shapes[match[1]] = known
        except Behind:
            pass  # A later lookup will find the cache loaded.
        finally:
            with self._lock:
                self._waiting.pop(ticket, None)

    def forget(self, topic: str | None = None) -> None:
        """Sends the next lookups on a topic, or on all, the long way: it waits for the cache."""
        with self._lock:
            shapes = self._shapes.items() if topic else ()
            self._shapes = {text: one for text, one in shapes if one.table.topic != topic}
            waiting = self._waiting.items() if topic else ()
            self._waiting = {ticket: other for ticket, other in waiting if other != topic}


def _compares_a_column_to_a_literal(where: tree.Expression | None) -> bool:
    match where:
        case tree.Comparison(operator="=", left=tree.ColumnRef(), right=tree.Constant()):
            return True
    return False


def _string_key(literal: str) -> str | None:
    return literal[1:-1] if literal[0] == "'" else None


def _integer_key(literal: str) -> int | None:
    key = _bigint_key(literal)
    return key if key is not None and abs(key) < 1 << 31 else None


def _bigint_key(literal: str) -> int | None:
    return None if literal[0] == "'" else int(literal)


_KEY_READERS: dict[SqlType, Callable[[str], Any]] = {
    STRING: _string_key,
    INTEGER: _integer_key,
    BIGINT: _bigint_key,
}
