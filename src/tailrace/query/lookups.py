"""Answers a repeated lookup by key without parsing or planning it again.

Applications send one statement over and over with another key at its end. The text before that
key names what was planned the first time.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock
from typing import Any, Generic, TypeVar

from tailrace.plan.transient import Pull
from tailrace.query.cursor import Cursor, Listed
from tailrace.query.queries import Queries
from tailrace.query.selector import Selector, selector_for
from tailrace.query.table_cache.cache import Behind, TableCache
from tailrace.schema import BIGINT, INTEGER, STRING, Column, SqlType
from tailrace.sql import tree

T = TypeVar("T")

_MAX_SHAPES = 1024
_MAX_TEXT = 2048
# With no quote, variable or comment before it, the last literal is certain to be the key.
_LOOKUP = re.compile(r"([^'$/=-]*+=)\s*+(-?[0-9]{1,18}|'[^'$]*+')\s*+;?\s*+")


@dataclass(frozen=True)
class _Lookup(Generic[T]):
    cache: TableCache
    selector: Selector
    columns: tuple[Column, ...]
    read_key: Callable[[str], Any]
    note: T


class Lookups(Generic[T]):
    """Each remembered shape carries a note of the caller's."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._shapes: dict[str, _Lookup[T]] = {}
        self._waiting: dict[object, str] = {}
        """The topic of each shape that waits for its cache, unless it has been written since."""
        self._lock = Lock()

    def answer(self, text: str) -> tuple[Cursor, T] | None:
        """Never blocks. None unless the shape is known and its cache is following its topic."""
        if not (match := _LOOKUP.fullmatch(text)) or not (known := self._shapes.get(match[1])):
            return None
        if known.cache.error or self._queries.is_stale or (key := known.read_key(match[2])) is None:
            return None
        if known.cache.share is not None and not known.cache.holds((key,)):
            return None
        rows = [known.selector.project(change.row) for change in known.cache.get((key,))]
        cursor = Listed(self._queries.pull_id(), known.columns, rows)
        cursor.passed_over = known.cache.passed_over
        return None if cursor.passed_over.is_everything else (cursor, known.note)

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
        # A known shape comes the long way for the keys of other nodes.
        if share == frozenset() or (share and earlier and not earlier.cache.error):
            return
        selector = selector_for(pull.selection, self._queries.functions)
        ticket = object()
        with self._lock:
            self._waiting[ticket] = source.topic
        try:
            cache = self._queries.cache(source, None, share, share)
            known = _Lookup(cache, selector, pull.columns, read_key, note)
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
            self._shapes = {text: one for text, one in shapes if one.cache.source.topic != topic}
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
