"""The right side of a foreign-key join: it keeps the right rows, and who subscribes to each.

An entry is [packed row or None, its time, subscribers], and a subscriber is a left key, its ticket
and its partition. A few are listed in the entry, so that one read serves. A crowd is kept in a
store of its own under the right key, and the entry has its size. A crowd is told of a change in
steps, through a stored cursor, so that neither memory nor a transaction grows with it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from tailrace.runtime.operators.base import STEP, Operator, Record
from tailrace.runtime.operators.joins.foreign_key_left import TICKET_BYTES, Answer, Request
from tailrace.runtime.state import Store
from tailrace.runtime.values import after_prefix, decode, encode

CROWD = 32

_PARTITION_AT = -2
_TICKET_AT = _PARTITION_AT - TICKET_BYTES
_NOBODY = encode((None, 0, ()))


class ForeignKeyRight(Operator):
    def __init__(
        self,
        rows: Store,
        crowds: Store,
        rounds: Store,
        answer: Callable[[int, list[Answer]], None],
        skips_unchanged: bool,
    ) -> None:
        self._rows, self._crowds = rows, crowds
        self._skips_unchanged = skips_unchanged
        self._rounds = rounds
        """For a right key: [next subscriber, where to stop, where a second lap stops, cause]."""
        self._answer = answer
        """Sends answers to a partition of the left side."""
        self._news: defaultdict[bytes, list[Answer]] = defaultdict(list)
        self._next_round = b"" if self._rounds.scan(b"", None, 1) else None

    def request(self, requests: list[Request], sender: int) -> None:
        self._rows.load([request[0] for request in requests])
        cache, dirty = self._rows.cache, self._rows.dirty
        partition = sender.to_bytes(-_PARTITION_AT)
        answers: list[Answer] = []
        for key, left, joins, ticket, time, cause in requests:
            row, row_time, subscribers = decode(cache.get(key) or _NOBODY)
            if joins >= 0:
                if row and row_time > time:
                    time = row_time
                answers.append((left, ticket, False, row, time, cause))
            if not joins:
                continue
            subscriber = left + ticket + partition
            if type(subscribers) is int:
                self._crowds.put(key + subscriber, True if joins > 0 else None)
                subscribers = subscribers + joins or []
            elif joins < 0:
                subscribers.remove(subscriber)
            else:
                subscribers.append(subscriber)
                if len(subscribers) > CROWD:
                    subscribers = self._make_crowd(key, subscribers)
            entry = encode((row, row_time, subscribers)) if row or subscribers else None
            cache[key] = dirty[key] = entry
        self._answer(sender, answers)

    def _make_crowd(self, key: bytes, subscribers: list[bytes]) -> int:
        for subscriber in subscribers:
            self._crowds.put(key + subscriber, True)
        return len(subscribers)

    def change(self, records: list[Record]) -> None:
        self._rows.load([record[0] for record in records])
        cache, dirty = self._rows.cache, self._rows.dirty
        for key, row, time, cause in records:
            old = cache.get(key)
            old_row, _, subscribers = decode(old) if old else (None, 0, ())
            if row == old_row and self._skips_unchanged:
                continue
            if row or subscribers:
                cache[key] = dirty[key] = encode((row, time, subscribers))
            elif old:
                cache[key] = dirty[key] = None
            if type(subscribers) is int:
                self._start_round(key, cause)
            elif subscribers:
                self._tell(sorted(subscribers), row, time, cause)
        self._send_news()

    def _start_round(self, key: bytes, cause: Any) -> None:
        # A round under way goes on and then laps, so a busy row cannot starve its last subscribers.
        cursor = (self._rounds.get(key) or [b""])[0]
        self._rounds.put(key, [cursor, None, cursor or None, cause])
        self._next_round = self._next_round or b""

    @property
    def pending(self) -> bool:
        return self._next_round is not None

    def work(self) -> None:
        budget = STEP
        while budget > 0 and self._next_round is not None:
            if found := self._rounds.scan(self._next_round, None, 1):
                key, round_ = found[0]
                budget -= max(self._advance(key, round_, budget), 1)
                self._next_round = key + b"\x00"
            else:
                self._next_round = b"" if self._next_round else None
        self._send_news()

    def _advance(self, key: bytes, round_: list[Any], limit: int) -> int:
        """Tells some of a crowd what the row now is, and returns how many."""
        cursor, stop, lap, cause = round_
        row, time, _ = decode(self._rows.get(key) or _NOBODY)
        page = self._crowds.scan(key + cursor, key + stop if stop else after_prefix(key), limit)
        told = [slot[len(key) :] for slot, _ in page]
        self._tell(told, row, time, cause)
        if len(told) == limit:
            self._rounds.put(key, [told[-1] + b"\x00", stop, lap, cause])
        else:
            self._rounds.put(key, [b"", lap, None, cause] if lap else None)
        return len(told)

    def _tell(self, subscribers: Iterable[bytes], row: bytes | None, time: int, cause: Any) -> None:
        news = self._news
        for subscriber in subscribers:
            left, ticket = subscriber[:_TICKET_AT], subscriber[_TICKET_AT:_PARTITION_AT]
            news[subscriber[_PARTITION_AT:]].append((left, ticket, True, row, time, cause))

    def _send_news(self) -> None:
        for partition, answers in self._news.items():
            self._answer(int.from_bytes(partition), answers)
        self._news.clear()
