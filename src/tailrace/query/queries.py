"""Opens a cursor for a planned pull or push query, and keeps track of the push queries."""

import shutil
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent import futures
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from secrets import token_hex
from threading import Lock
from weakref import WeakSet

from tailrace import formats, functions
from tailrace.cluster.rpc.network import Network
from tailrace.config.queries import QuerySettings
from tailrace.errors import LimitExceeded, Rejected, Unavailable
from tailrace.log import Log, partitions_of
from tailrace.log.follower import POLL_SECONDS, Follower, FollowerThread
from tailrace.plan.transient import ComputedPull, Pull, Push, Selection
from tailrace.query.computed import Computed
from tailrace.query.cursor import Cursor, Listed, Scan, Wait
from tailrace.query.passed_over import LetterWriter, PassedOver, PushLetters, ReportingReader
from tailrace.query.pull import StreamScan, selected, stream_history
from tailrace.query.push.pipeline import Means, Pipeline
from tailrace.query.push.printing import Print, Printer
from tailrace.query.push.reading import ReadingPush
from tailrace.query.push.scalable import Joined, ScalablePush
from tailrace.query.selector import selector_for
from tailrace.query.shared import Shared
from tailrace.query.table_cache.cache import Behind, Goal, TableCache
from tailrace.query.table_cache.key_range import key_range
from tailrace.query.table_cache.owners import Owners, Wanted
from tailrace.query.table_cache.placement import Share
from tailrace.query.table_cache.waiting import WaitingRoom
from tailrace.runtime import values
from tailrace.runtime.expressions import evaluate
from tailrace.runtime.processor import Environment
from tailrace.schema import Row, Source
from tailrace.sources.reader import Change
from tailrace.sources.starts import source_topic, starting_offsets
from tailrace.sql.statements import PrintTopic


@dataclass
class RunningPush:
    statement: str
    user: str
    sources: tuple[str, ...]
    scalable: bool
    cursor: Cursor | None = None
    """None while it is being opened."""


class Queries:
    def __init__(
        self,
        settings: QuerySettings,
        log: Log,
        schemas: formats.Registry,
        functions: functions.Registry,
        data_dir: Path,
        network: Network | None = None,
        forward: bool = True,
        letters_topic: str | None = None,
    ) -> None:
        self._settings = settings
        self._log = log
        self._network = network
        self._schemas = schemas
        self.functions = functions
        self._letters = LetterWriter(log, letters_topic)
        backlog = settings.max_subscriber_backlog
        # No pull query outlasts its timeout, so none is cut off.
        idle = 2 * settings.pull_timeout_seconds
        self._shared = Shared(log, schemas, self._letters, data_dir / "views", backlog, idle)
        self._push_state = data_dir / "push"
        shutil.rmtree(self._push_state, ignore_errors=True)
        self.owners = Owners(self.cache, self._shared.release, schemas, network, forward)
        self._waiting = WaitingRoom(self._probe, settings.pull_timeout_seconds)
        # A push query needs this node's own cache, whoever owns the table.
        self._waiting_here = WaitingRoom(self.cache, settings.pull_timeout_seconds)
        self._pushes: dict[str, RunningPush] = {}
        self._threads: WeakSet[FollowerThread] = WeakSet()
        """A query's thread outlives its cursor by the time that it takes to close its files."""
        self._lock = Lock()
        self._ids = map(f"{token_hex(4).upper()}{{}}".format, count())

    @property
    def is_stale(self) -> bool:
        """Whether this node has long been cut off from the brokers."""
        return self._network is not None and self._network.members.is_stale

    def pull_id(self) -> str:
        return f"query_{next(self._ids)}"

    def pull(self, pull: Pull | ComputedPull, statement: str = "", user: str = "") -> Cursor:
        if isinstance(pull, ComputedPull):
            # It costs what a push query does, so it counts among them while it runs.
            running = RunningPush(statement, user, tuple(s.name for s in pull.sources), False)
            return self._admit(running, lambda id: self._run(id, pull, "earliest"))
        cursor = self._pull(pull, passed_over := PassedOver())
        cursor.passed_over = passed_over
        return cursor

    def _pull(self, pull: Pull, passed_over: PassedOver) -> Cursor:
        source, timeout = pull.selection.source, self._settings.pull_timeout_seconds
        selector = selector_for(pull.selection, self.functions)
        if source.kind != "TABLE":
            batches = selected(self.contents(source, passed_over), selector, timeout)
            cursor: Cursor = StreamScan(self.pull_id(), pull.columns, batches, pull.limit)
            cursor.on_close(lambda _: batches.close())
            return cursor
        if pull.keys is None:
            wanted = Wanted(key_range=key_range(pull.selection))
        else:
            wanted = Wanted(self._keys(pull), pull.window_start)
        changes = self._read(source, wanted, passed_over)
        first = next(changes)
        if pull.keys is not None and not isinstance(first, Wait) and not selector.can_grow:
            rows = list(selector.rows(first))
            deque(changes, maxlen=0)
            return Listed(self.pull_id(), pull.columns, rows, pull.limit)
        batches = selected(chain([first], changes), selector, timeout)
        cursor = Scan(self.pull_id(), pull.columns, batches, pull.limit)
        cursor.on_close(lambda _: changes.close())
        return cursor

    def cache(
        self, table: Source, goal: Goal | None = None, share: Share = None, asked: Share = None
    ) -> TableCache:
        """This node's cache, at the goal or with all that is committed now. Raises `Behind`.

        While that of `share` loads, an earlier one may answer for the partitions in `asked`.
        """
        if self._network:
            self._network.require_fresh()
        cache = self._shared.cache(table, share)
        try:
            return self._caught_up(cache, goal)
        except Behind as behind:
            if cache.loaded or not (earlier := self._shared.loaded(table, asked)):
                raise
            return self._caught_up(earlier, behind.goal)

    def _caught_up(self, cache: TableCache, goal: Goal | None) -> TableCache:
        try:
            cache.catch_up(goal)
        except Unavailable:
            # With the brokers down, nothing newer can have been committed.
            if cache.error or not cache.loaded:
                raise
        return cache

    def moved(self, table: Source, changes: list[Change]) -> dict[int, list[Change]]:
        """As `TableCache.moved`, for a reader that sees every record and keeps nothing itself."""
        topic = source_topic(self._log, table.topic)
        if topic.partitions == 1 or not changes:
            return {}
        # The reader may have seen more of any partition, on another node or before a restart.
        ends = self._log.ends(partitions_of(topic))
        goal = Goal(topic.identity, {partition.number: end for partition, end in ends.items()})
        cache = self._shared.cache(table)
        cache.wait_for(goal)
        return cache.moved(changes)

    def contents(self, source: Source, passed_over: PassedOver) -> Iterator[list[Change]]:
        """A table's current rows, or all that a stream holds."""
        if source.kind == "TABLE":
            return _blocking(self._read(source, Wanted(), passed_over))
        source_topic(self._log, source.topic)
        reader = ReportingReader(source, self._schemas, self._letters, passed_over)
        return stream_history(self._log, reader)

    def push(self, push: Push, reset: str | None, statement: str = "", user: str = "") -> Cursor:
        names = tuple(source.name for source in push.sources)
        selection = push.selection
        can_tap = self._settings.scalable_push and reset != "earliest"
        if can_tap and selection and selection.source.derived:
            running = RunningPush(statement, user, names, scalable=True)
            cursor = self._admit(running, lambda id: self._tap(id, push, selection, reset))
        else:
            running = RunningPush(statement, user, names, scalable=False)
            cursor = self._admit(running, lambda id: self._run(id, push, reset))
        cursor.row_key = push.row_key
        return cursor

    def print(self, wanted: PrintTopic, statement: str = "", user: str = "") -> Cursor:
        def start(query_id: str) -> Cursor:
            topic = source_topic(self._log, wanted.topic)
            position = self._log.starts if wanted.from_beginning else self._log.ends
            reader = Follower(self._log, position(partitions_of(topic)), [topic])
            printer = Printer(self._schemas, wanted.interval or 1)
            return Print(query_id, wanted.limit, reader, printer)

        return self._admit(RunningPush(statement, user, (), scalable=False), start)

    def running(self) -> dict[str, RunningPush]:
        with self._lock:
            return dict(self._pushes)

    def keep_only(self, sources: Mapping[str, Source]) -> None:
        """Ends the queries, and frees the caches, of sources that are gone."""
        for push in self.running().values():
            if push.cursor and any(name not in sources for name in push.sources):
                push.cursor.stop()
        self._waiting.keep_only(sources)
        self._waiting_here.keep_only(sources)
        self._shared.keep_only(sources)
        self.owners.define(sources)

    def stop_pushes(self) -> None:
        for push in self.running().values():
            if push.cursor:
                push.cursor.stop()

    def close(self) -> None:
        self.stop_pushes()
        with self._lock:
            threads = list(self._threads)
        # A thread that is still inside RocksDB when Python exits aborts the process.
        for thread in threads:
            thread.join()
        self._waiting.close()
        self._waiting_here.close()
        self._shared.close()
        self._letters.close()

    def _read(
        self, table: Source, wanted: Wanted, passed_over: PassedOver
    ) -> Generator[list[Change] | Wait, None, None]:
        goal, since = None, time.monotonic()
        while True:
            try:
                for batch in self.owners.read(table, wanted, goal, passed_over):
                    passed_over.refuse_everything()
                    wanted = wanted.following(batch)
                    yield batch
                return
            except Behind as behind:
                goal = behind.goal
            yield from self._waiting.until(table, goal, since)

    def _probe(self, table: Source, goal: Goal) -> None:
        deque(self.owners.read(table, Wanted(keys=()), goal, PassedOver()), maxlen=0)

    def _own_cache(self, table: Source) -> Generator[Wait, None, TableCache]:
        goal, since = None, time.monotonic()
        while True:
            try:
                return self.cache(table, goal)
            except Behind as behind:
                goal = behind.goal
            yield from self._waiting_here.until(table, goal, since)

    def _keys(self, pull: Pull) -> list[Row]:
        keys: dict[bytes, Row] = {}
        for expressions in pull.keys or ():
            try:
                key = tuple(evaluate(expression, self.functions) for expression in expressions)
            except Rejected:
                continue  # An expression that fails is NULL, which equals no key.
            keys[values.encode(key)] = key
        return list(keys.values())

    def _admit(self, push: RunningPush, start: Callable[[str], Cursor]) -> Cursor:
        limit, setting = self._settings.max_push_queries, "ksql.max.concurrent.push.queries"
        if push.scalable:
            limit, setting = self._settings.max_subscribers, "ksql.query.push.v2.max.subscribers"
        query_id = f"{'SCALABLE_PUSH' if push.scalable else 'TRANSIENT'}_{next(self._ids)}"
        with self._lock:
            if sum(other.scalable == push.scalable for other in self._pushes.values()) >= limit:
                raise LimitExceeded(
                    f"this node already runs its limit of {limit} such push queries",
                    hint=f"close one, or raise {setting}",
                )
            self._pushes[query_id] = push

        def forget(_: BaseException | None = None) -> None:
            with self._lock:
                del self._pushes[query_id]

        try:
            push.cursor = start(query_id)
        except BaseException:
            forget()
            raise
        if isinstance(push.cursor, ReadingPush):
            with self._lock:
                self._threads.add(push.cursor.follower)
        push.cursor.on_close(forget)
        return push.cursor

    def _tap(self, query_id: str, push: Push, selection: Selection, reset: str | None) -> Cursor:
        selector = selector_for(selection, self.functions)
        joining = self._join(selection.source, reset)
        cursor = ScalablePush(query_id, push.columns, push.limit, selector, joining)
        cursor.on_close(lambda _: joining.close())
        return cursor

    def _join(self, source: Source, reset: str | None) -> Generator[Joined | Wait, None, None]:
        """Stays subscribed until it is closed."""
        # A table is read from its beginning unless the query says otherwise. Its cache gives that.
        if whole := source.kind == "TABLE" and reset is None:
            # Changes would pile up in a subscription for as long as the cache loads.
            yield from self._own_cache(source)
        shared, subscription = self._shared.subscribe(source)
        try:
            history = None
            if whole:
                offsets, history = (yield from self._own_cache(source)).snapshot()
            else:
                offsets = starting_offsets(self._log, [source], "latest")
            subscription.skip_to(offsets)
            yield Joined(subscription, history)
        finally:
            shared.leave(subscription)

    def _run(self, query_id: str, planned: Push | ComputedPull, reset: str | None) -> Cursor:
        environment = Environment(
            query_id=query_id, functions=self.functions, schemas=self._schemas
        )
        letters = PushLetters(self._letters, planned.sources)
        means = Means(self._settings, self._log, environment, self._push_state / query_id, letters)
        topics = {source_topic(self._log, source.topic) for source in planned.sources}
        reader = Follower(self._log, starting_offsets(self._log, planned.sources, reset), topics)
        try:
            if isinstance(planned, Push):
                return Pipeline(planned, reader, means)
            return Computed(planned, reader, means)
        except BaseException:
            reader.close()
            raise


def _blocking(batches: Generator[list[Change] | Wait, None, None]) -> Iterator[list[Change]]:
    """For a reader with a thread of its own. An empty batch gives it a chance to stop."""
    with closing(batches):
        for batch in batches:
            if isinstance(batch, Wait):
                futures.wait([batch], POLL_SECONDS)
            yield [] if isinstance(batch, Wait) else batch
