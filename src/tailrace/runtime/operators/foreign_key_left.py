"""The left side of a foreign-key join: it keeps the left rows, and decides what is emitted.

Each change of a row subscribes to its foreign key with a new ticket. The right side always
answers, and answers again whenever its own row changes. An answer with an old ticket is stale.
"""

from collections.abc import Callable
from typing import Any

from tailrace.plan import nodes
from tailrace.runtime.operators.base import Emit, Record
from tailrace.runtime.shapes import width
from tailrace.runtime.state import State

PARTITIONS = 1 << 16
"""A ticket is a serial number times this, plus the partition to answer."""

Subscription = tuple[bytes, bytes, int, int, int, Any]
"""The right key, the left key, the change in subscribers (1, 0 or -1), a ticket, time and cause."""

Answer = tuple[bytes, int, Any, bool, int, Any]
"""The left key, the ticket, the right row or None, whether that row changed, time and cause."""

_TICKET = b"ticket"
_OWES = 3


class ForeignKeyLeft:
    """An entry is [right key, row, ticket, whether an answer with no match must delete]."""

    def __init__(
        self,
        join: nodes.ForeignKeyJoin,
        partition: int,
        state: State,
        subscribe: Callable[[list[Subscription]], None],
        emit: Emit,
    ) -> None:
        self._unmatched = (None,) * width(join.right) if join.kind == "LEFT" else None
        self._rows, self._progress = state.new_store(), state.new_store()
        self._ticket: int = self._progress.get(_TICKET) or partition
        self._subscribe = subscribe
        self._emit = emit

    def change(self, records: list[Record]) -> None:
        """Takes rows as (right key or None, values)."""
        if not records:
            return
        self._rows.load(record[0] for record in records)
        cache, dirty, ticket = self._rows.cache, self._rows.dirty, self._ticket
        messages: list[Subscription] = []
        out: list[Record] = []
        for key, row, time, cause in records:
            old = cache.get(key)
            target, values = row or (None, None)
            ticket += PARTITIONS
            if old is None:
                if row is None:
                    continue
                joins, owes = 1, False
            elif old[0] == target:
                joins, owes = 0, old[_OWES]
            else:
                joins, owes = 1, True
                if old[0] is not None:
                    messages.append((old[0], key, -1, 0, 0, None))
            cache[key] = dirty[key] = row and [target, values, ticket, owes]
            if target is not None:
                messages.append((target, key, joins, ticket, time, cause))
            elif self._unmatched is not None:
                out.append((key, row and (values, self._unmatched), time, cause))
            elif old is not None and old[0] is not None:
                out.append((key, None, time, cause))
        self._ticket = ticket
        self._progress.put(_TICKET, ticket)
        self._subscribe(messages)
        self._emit(out)

    def answer(self, answers: list[Answer]) -> None:
        self._rows.load(answer[0] for answer in answers)
        cache, dirty, unmatched = self._rows.cache, self._rows.dirty, self._unmatched
        out: list[Record] = []
        for key, ticket, match, changed, time, cause in answers:
            entry = cache.get(key)
            if entry is None:
                continue
            if match is None:
                match = unmatched
            if entry[2] != ticket:
                if match is None and changed:
                    # The deletion is dropped as stale, so the answer that follows must make it.
                    entry[_OWES], dirty[key] = True, entry
            elif match is not None:
                out.append((key, (entry[1], match), time, cause))
            elif entry[_OWES]:
                entry[_OWES], dirty[key] = False, entry
                out.append((key, None, time, cause))
            elif changed:
                out.append((key, None, time, cause))
        self._emit(out)
