"""Finds the messages of a block that a view fails on, in as few trial runs as it can."""

import re
import time
from collections.abc import Callable, Iterator

from tailrace.delivery.reading.reader import Reading
from tailrace.errors import BadRecord

# A search holds up DDL, so it stops after this long, and what it has cleared lands.
_SECONDS = 1.0
# A trial of this many messages costs little more than a trial of one.
_CHEAP_GROUP = 1024
_FREE_GUESSES = 3
_QUOTED = re.compile(r"'([^'\\]{0,200})'")


class FailureSearch:
    """Only a message that fails alone is refused. `attempt` tries those of a span that are not."""

    def __init__(self, reading: Reading, attempt: Callable[[range], None]) -> None:
        self._reading = reading
        self._attempt = attempt
        self._deadline = time.monotonic() + _SECONDS
        self._guesses = _FREE_GUESSES

    def through(self, span: range) -> int:
        """Returns how far it got.

        Groups grow while they pass and shrink while they fail, so a block in which every message
        fails costs one attempt a message.
        """
        start, size = span.start, 1
        failing_before = None
        while start < span.stop and (start == span.start or self._has_time()):
            size = max(1, (failing_before - start) // 2) if failing_before else size
            group = range(start, min(start + size, span.stop))
            if (reason := self._failure(group)) is None:
                size *= 2
            elif len(group) == 1:
                self._reading.refuse(start, reason)
                size, failing_before = self._next_size(start, span), None
            elif self._refuse_suspects(group, reason):
                size, failing_before = min(size, _CHEAP_GROUP), None
                continue
            else:
                failing_before = group.stop
                continue
            start = group.stop
            if failing_before and start >= failing_before:
                failing_before = None
        return start

    def _refuse_suspects(self, group: range, reason: str) -> bool:
        """An error often quotes the bad value, which saves halving the group to find it."""
        known = len(self._reading.failures)
        for at in self._holding_quoted(group, reason) if self._guesses else ():
            if (own_reason := self._failure(range(at, at + 1))) is None:
                self._guesses -= 1
                break
            self._reading.refuse(at, own_reason)
            self._guesses += 1
            if not self._has_time():
                break
        return len(self._reading.failures) > known

    def _holding_quoted(self, group: range, reason: str) -> Iterator[int]:
        if not (quoted := _QUOTED.search(reason)):
            return
        value = quoted[1].encode(errors="replace")
        # As a whole JSON string, or a whole field of a delimited line.
        field = re.compile(rb'(?<![^",;|\t])%b(?![^",;|\t\n])' % re.escape(value))
        holds = field.search if value else re.compile(b'""').search
        for at in group:
            payload = self._reading.payloads[at]
            if isinstance(payload, bytes) and at not in self._reading.failures and holds(payload):
                yield at

    def _next_size(self, failed: int, span: range) -> int:
        """The distance back to the last failure is the best guess at the distance to the next."""
        failures = self._reading.failures
        earlier = (at for at in range(failed - 1, span.start - 1, -1) if at in failures)
        return failed - next(earlier, span.start - 1)

    def _failure(self, group: range) -> str | None:
        try:
            self._attempt(group)
        except BadRecord as error:
            return error.message
        return None

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline
