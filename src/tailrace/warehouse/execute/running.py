"""The statements that are running: their connections, limits and locks, and cancelling them."""

import logging
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from tailrace.errors import TailraceError, Unavailable
from tailrace.warehouse.failures import ClickHouseError, failure
from tailrace.warehouse.names import literal, quote
from tailrace.warehouse.session import Request, Session
from tailrace.warehouse.store import Connection, SettingValue, Store

logger = logging.getLogger(__name__)

# chDB does not let us choose a query's id, so KILL QUERY finds it by this setting.
_TAG = "chdb_client_name"
_CANCEL_SECONDS = 5

_TIMEOUT_SECONDS = 120


class Run:
    """One statement, from its connection's being set up until its result has ended."""

    def __init__(self, store: Store, text: str, session: Session, request: Request) -> None:
        self.id = request.query_id
        self.text = text
        self.session = session
        self.request = request
        self.started = time.monotonic()
        self.connection: Connection = session.connection or store.connect()
        self.cancelled = False
        self.ended = threading.Event()
        self.cleanup = ExitStack()
        self.cleanup.callback(self.ended.set)
        self._close_result: Callable[[], None] | None = None
        self._store = store
        self._tag = uuid.uuid4().hex
        self._changed: set[str] = set()
        self._temporary: list[str] = []

    def set(self, settings: Mapping[str, SettingValue]) -> None:
        self.connection.set(settings)
        self._changed.update(settings)

    def begin(
        self, database: str, base: Mapping[str, SettingValue], own: Mapping[str, SettingValue]
    ) -> None:
        """Every statement sets `base`, so only its `own` settings are undone after it."""
        self.cleanup.callback(self._release)
        parameters = {**self.session.parameters, **self.request.parameters}
        named = {f"param_{name}": value for name, value in parameters.items()}
        self._changed.update(own)
        self.connection.set({**base, **own, **named, _TAG: self._tag})
        if database != "default" or self.session.connection:
            self.connection.execute(f"USE {quote(database)}")

    def temporary_table(self, columns: Iterable[str]) -> str:
        """Makes a table that lasts as long as the statement, from its columns' definitions."""
        name = f"_tailrace_{len(self._temporary)}"
        self.connection.execute(f"CREATE TEMPORARY TABLE {name} ({', '.join(columns)})")
        self._temporary.append(name)
        return name

    def outlast_statement(self, close_result: Callable[[], None]) -> None:
        """For a result that is still being written when it is returned, and closes `cleanup`."""
        self._close_result = close_result

    @contextmanager
    def scope(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.abandon()
            self.cleanup.close()
            raise
        if not self._close_result:
            self.cleanup.close()

    def abandon(self) -> None:
        """Unblocks the statement if it is waiting for its reader."""
        if self._close_result:
            self._close_result()

    def check(self) -> None:
        if self.cancelled:
            raise self.cancellation()

    def cancellation(self) -> ClickHouseError:
        return failure("QUERY_WAS_CANCELLED", "Query was cancelled")

    def kill(self) -> None:
        """It has no effect before the query has reached chDB, so callers repeat it."""
        self.cancelled = True
        with suppress(TailraceError), self._store.connect() as connection:
            connection.execute(f"KILL QUERY WHERE Settings['{_TAG}'] = {literal(self._tag)} ASYNC")

    def _release(self) -> None:
        if self.connection is not self.session.connection:
            self.connection.close()
            return
        try:
            if self._changed:
                resets = (f"{quote(name)} = DEFAULT" for name in self._changed)
                self.connection.execute(f"SET {', '.join(resets)}")
            for name in self._temporary:
                self.connection.execute(f"DROP TEMPORARY TABLE {name}")
        except TailraceError as error:
            # Later statements must not inherit this one's settings, even at this price.
            logger.warning("a session has lost its temporary tables: %s", error)
            self.session.close()


def too_many_queries(limit: int) -> ClickHouseError:
    message = f"Too many simultaneous queries. Maximum: {limit}"
    hint = "an operator can raise clickhouse.max_concurrent_queries"
    return failure("TOO_MANY_SIMULTANEOUS_QUERIES", message, hint=hint)


class Running:
    def __init__(self, store: Store, limit: int) -> None:
        self._store = store
        self._limit = limit
        self._runs: dict[str, Run] = {}
        self._lock = threading.Lock()

    @contextmanager
    def running(self, text: str, session: Session, request: Request) -> Iterator[Run]:
        with self._lock:
            if request.query_id in self._runs:
                message = f"Query with id = {request.query_id} is already running"
                raise failure("QUERY_WITH_SAME_ID_IS_ALREADY_RUNNING", message)
            if len(self._runs) >= self._limit and not request.admitted:
                raise too_many_queries(self._limit)
            run = self._runs[request.query_id] = Run(self._store, text, session, request)
        run.cleanup.callback(self._runs.pop, run.id)
        with run.scope():
            yield run

    def all(self) -> list[Run]:
        return list(self._runs.values())

    def cancel(self, query_id: str, only: Request | None = None) -> bool:
        """Says whether there was such a statement, once it has ended or has had time to."""
        run = self._runs.get(query_id)
        if run and only and run.request is not only:
            return False
        deadline = time.monotonic() + _CANCEL_SECONDS
        while run and not run.ended.is_set() and time.monotonic() < deadline:
            run.kill()
            run.abandon()
            run.ended.wait(0.05)
        return run is not None


class Locks:
    """One lock for each name in use. A long wait ends in a clear error."""

    def __init__(self) -> None:
        self._locks: weakref.WeakValueDictionary[Hashable, threading.Semaphore] = (
            weakref.WeakValueDictionary()
        )
        self._lock = threading.Lock()

    @contextmanager
    def holding(self, names: Iterable[Hashable], run: Run | None) -> Iterator[None]:
        with self._lock:
            ordered = sorted(set(names), key=repr)
            locks = [self._locks.setdefault(name, threading.Semaphore()) for name in ordered]
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        with ExitStack() as held:
            for lock in locks:
                while not lock.acquire(timeout=0.1):
                    if run:
                        run.check()
                    if time.monotonic() > deadline:
                        message = f"waited {_TIMEOUT_SECONDS} s for another statement to finish"
                        raise Unavailable(message, hint="system.processes lists those that run")
                held.callback(lock.release)
            yield
