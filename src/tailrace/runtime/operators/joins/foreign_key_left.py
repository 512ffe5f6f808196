"""The left side of a foreign-key join: it keeps the left rows, and decides what is emitted.

Each change of a row asks the right side for its match, with a new ticket. A change of its foreign
key also subscribes it under that ticket. The right side always answers, and sends its subscribers
news whenever its own row changes. An answer or news that bears an old ticket is dropped.

An entry is one string of bytes, which is checked without being decoded:

    latest ticket | subscription's ticket | flag | [right key or nil, row]

The flag says that an answer with no match must delete, because the row used to point elsewhere.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Raw
from msgspec.msgpack import Decoder

from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import width
from tailrace.runtime.operators.base import Emit, Record
from tailrace.runtime.state import Store
from tailrace.runtime.values import encode

Request = tuple[bytes, bytes, int, bytes, int, Any]
"""The right key, the left key, the change in subscribers (1, 0 or -1), a ticket, time and cause."""

Answer = tuple[bytes, bytes, bool, bytes | None, int, Any]
"""The left key, a ticket, whether it is news, the right row or None, time and cause."""

TICKET_BYTES = 6
_FLAG_AT = 2 * TICKET_BYTES
PAIR_AT = _FLAG_AT + 1
_TARGET_AT = PAIR_AT + 1
# The flag, then MessagePack's start of a pair.
_OWING, _SETTLED = b"\x01\x92", b"\x00\x92"
_NO_TARGET = encode(None)
SERIAL = b"serial"

_split_pair = Decoder(tuple[Raw, Raw]).decode


class ForeignKeyLeft:
    """It emits a row as the pair of its entry and the packed right row."""

    def __init__(
        self,
        join: nodes.ForeignKeyJoin,
        rows: Store,
        progress: Store,
        ask: Callable[[list[Request]], None],
        emit: Emit,
    ) -> None:
        self._unmatched = encode([None] * width(join.right)) if join.kind == "LEFT" else None
        self._rows, self._progress = rows, progress
        self._serial: int = self._progress.get(SERIAL) or 0
        self._ask = ask
        self._emit = emit

    def change(self, records: list[Record]) -> None:
        """Takes rows as (right key or None, values)."""
        if not records:
            return
        self._rows.load([record[0] for record in records])
        cache, dirty, serial = self._rows.cache, self._rows.dirty, self._serial
        requests: list[Request] = []
        out: list[Record] = []
        for key, row, time, cause in records:
            old = cache.get(key)
            target = row and row[0]
            pointed = False
            serial += 1
            ticket = serial.to_bytes(TICKET_BYTES)
            if old is None:
                if row is None:
                    continue
                joins, standing = 1, ticket + _SETTLED
            elif target and old.startswith(target, _TARGET_AT):
                joins, standing = 0, old[TICKET_BYTES:_TARGET_AT]
            else:
                joins, standing = 1, ticket + _OWING
                if pointed := not old.startswith(_NO_TARGET, _TARGET_AT):
                    left_behind = bytes(_split_pair(old[PAIR_AT:])[0])
                    requests.append((left_behind, key, -1, old[TICKET_BYTES:_FLAG_AT], 0, None))
            entry = row and b"".join((ticket, standing, target or _NO_TARGET, encode(row[1])))
            cache[key] = dirty[key] = entry
            if target:
                requests.append((target, key, joins, ticket, time, cause))
            elif self._unmatched:
                out.append((key, entry and (entry, self._unmatched), time, cause))
            elif pointed:
                out.append((key, None, time, cause))
        self._serial = serial
        self._progress.put(SERIAL, serial)
        self._ask(requests)
        self._emit(out)

    def answer(self, answers: list[Answer]) -> None:
        self._rows.load([answer[0] for answer in answers])
        get, unmatched = self._rows.cache.get, self._unmatched
        out: list[Record] = []
        for key, ticket, is_news, match, time, cause in answers:
            entry = get(key)
            if entry is None or not entry.startswith(ticket, TICKET_BYTES if is_news else 0):
                continue
            if match := match or unmatched:
                out.append((key, (entry, match), time, cause))
            elif entry[_FLAG_AT]:
                self._rows.put(key, entry[:_FLAG_AT] + _SETTLED + entry[_TARGET_AT:])
                out.append((key, None, time, cause))
            elif is_news:
                out.append((key, None, time, cause))
        self._emit(out)
