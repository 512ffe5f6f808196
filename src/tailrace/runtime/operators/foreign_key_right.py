"""The right side of a foreign-key join: it keeps the right rows, and who subscribes to each.

An entry is [row or None, its time, subscribers]. A few subscribers are kept in the entry, as a
map from left key to ticket, so that one read serves. A crowd is kept in a store of its own under
(right key, left key), and the entry has its size. A crowd is told of a change in steps, through a
stored cursor, so that neither memory nor a transaction grows with it.
"""

from collections import defaultdict
from typing import Any

from tailrace.runtime.operators.base import STEP, Operator, Record
from tailrace.runtime.operators.exchange import Exchange
from tailrace.runtime.operators.foreign_key_left import PARTITIONS, Answer, Subscription
from tailrace.runtime.state import State
from tailrace.runtime.values import after_prefix

CROWD = 64

_SUBSCRIBERS = 2


class ForeignKeyRight(Operator):
    def __init__(self, state: State, answers: Exchange) -> None:
        self._rows, self._crowds = state.new_store(), state.new_store()
        self._rounds = state.new_store()
        """For a right key: [next left key, where to stop, where a second lap stops, cause]."""
        self._answers = answers
        self._next_round = b"" if self._rounds.scan(b"", None, 1) else None

    def subscribe(self, messages: list[Subscription]) -> None:
        self._rows.load(message[0] for message in messages)
        cache, dirty = self._rows.cache, self._rows.dirty
        answers: defaultdict[int, list[Answer]] = defaultdict(list)
        for key, left, joins, ticket, time, cause in messages:
            entry = cache.get(key)
            if entry is None:
                entry = cache[key] = [None, 0, {}]
            dirty[key] = entry
            row, row_time, subscribers = entry
            if type(subscribers) is int:
                self._crowds.put(key + left, ticket if joins >= 0 else None)
                entry[_SUBSCRIBERS] = subscribers + joins or {}
            elif joins < 0:
                subscribers.pop(left, None)
            else:
                subscribers[left] = ticket
                if len(subscribers) > CROWD:
                    self._make_crowd(key, entry)
            if joins >= 0:
                if row is not None and row_time > time:
                    time = row_time
                answers[ticket % PARTITIONS].append((left, ticket, row, False, time, cause))
            elif row is None and not entry[_SUBSCRIBERS]:
                cache[key] = dirty[key] = None
        self._send(answers)

    def _make_crowd(self, key: bytes, entry: list[Any]) -> None:
        for left, ticket in entry[_SUBSCRIBERS].items():
            self._crowds.put(key + left, ticket)
        entry[_SUBSCRIBERS] = len(entry[_SUBSCRIBERS])

    def change(self, records: list[Record]) -> None:
        self._rows.load(record[0] for record in records)
        cache, dirty = self._rows.cache, self._rows.dirty
        answers: defaultdict[int, list[Answer]] = defaultdict(list)
        for key, row, time, cause in records:
            entry = cache.get(key)
            subscribers = {} if entry is None else entry[_SUBSCRIBERS]
            if row is not None or subscribers:
                cache[key] = dirty[key] = [row, time, subscribers]
            elif entry is not None:
                cache[key] = dirty[key] = None
            if type(subscribers) is int:
                self._start_round(key, cause)
            elif subscribers:
                for left in sorted(subscribers):
                    ticket = subscribers[left]
                    answers[ticket % PARTITIONS].append((left, ticket, row, True, time, cause))
        self._send(answers)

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

    def _advance(self, key: bytes, round_: list[Any], limit: int) -> int:
        """Tells some of a crowd what the row now is, and returns how many."""
        cursor, stop, lap, cause = round_
        row, time, subscribers = self._rows.get(key) or (None, 0, {})
        if type(subscribers) is int:
            page = self._crowds.scan(key + cursor, key + stop if stop else after_prefix(key), limit)
            told = [(slot[len(key) :], ticket) for slot, ticket in page]
        else:
            # The crowd has gone, and whoever came since was answered on arrival.
            told, lap = [], None
        answers: defaultdict[int, list[Answer]] = defaultdict(list)
        for left, ticket in told:
            answers[ticket % PARTITIONS].append((left, ticket, row, True, time, cause))
        self._send(answers)
        if len(told) == limit:
            self._rounds.put(key, [told[-1][0] + b"\x00", stop, lap, cause])
        else:
            self._rounds.put(key, [b"", lap, None, cause] if lap else None)
        return len(told)

    def _send(self, answers: dict[int, list[Answer]]) -> None:
        for partition, rows in answers.items():
            self._answers.send_to(partition, rows)
