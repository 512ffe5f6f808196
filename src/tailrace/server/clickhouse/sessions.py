"""Sessions that clients name with `session_id`."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from tailrace.errors import LimitExceeded, Rejected
from tailrace.server.clickhouse.requests import Call
from tailrace.server.users import User
from tailrace.warehouse.failures import failure
from tailrace.warehouse.session import Session

_DEFAULT_SECONDS = 60
_MAX_SECONDS = 3600


@dataclass
class _Kept:
    session: Session
    expires: float | None = None
    """None while a statement is using it."""


class Sessions:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept: dict[tuple[str, str], _Kept] = {}
        self._lock = threading.Lock()

    @contextmanager
    def using(self, call: Call, user: User) -> Iterator[Session]:
        fresh = Session(user=user.name, read_only=user.read_only, rights=user.rights)
        if not (name := call.options.get("session_id")):
            with closing(fresh):
                yield fresh
            return
        seconds = 0 if call.flag("close_session") else _timeout(call)
        kept = self._take((user.name, name), fresh, must_exist=call.flag("session_check"))
        try:
            yield kept.session
        finally:
            kept.expires = time.monotonic() + seconds

    def _take(self, key: tuple[str, str], fresh: Session, *, must_exist: bool) -> _Kept:
        with self._lock:
            self._expire()
            if kept := self._kept.get(key):
                if kept.expires is None:
                    message = f"Session {key[1]} is locked by a concurrent client"
                    raise failure("SESSION_IS_LOCKED", message)
                kept.expires = None
                return kept
            if must_exist:
                raise failure("SESSION_NOT_FOUND", f"Session {key[1]} not found")
            if len(self._kept) >= self._limit:
                self._make_room()
            kept = self._kept[key] = _Kept(fresh)
            return kept

    def _expire(self) -> None:
        now = time.monotonic()
        for key, kept in list(self._kept.items()):
            if kept.expires is not None and kept.expires <= now:
                self._kept.pop(key).session.close()

    def _make_room(self) -> None:
        # Clients open sessions by default, and most never put anything in them.
        for key, kept in self._kept.items():
            session = kept.session
            unused = Session(user=session.user, read_only=session.read_only, rights=session.rights)
            if kept.expires is not None and session == unused:
                del self._kept[key]
                return
        hint = "an operator can raise clickhouse.max_sessions"
        raise LimitExceeded(f"there are already {self._limit} sessions", hint=hint)


def _timeout(call: Call) -> int:
    text = call.options.get("session_timeout", str(_DEFAULT_SECONDS))
    if not (text.isdecimal() and len(text) < 9 and int(text) <= _MAX_SECONDS):
        raise Rejected(f"session_timeout is a number of seconds up to {_MAX_SECONDS}")
    return int(text)
