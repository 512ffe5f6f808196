"""Opens a cursor for a planned pull or push query, and keeps track of the push queries."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from secrets import token_hex
from threading import Lock

from tailrace import formats, functions
from tailrace.config.queries import QuerySettings
from tailrace.errors import LimitExceeded, Rejected, Unavailable
from tailrace.log import Log, partitions_of
from tailrace.plan.transient import Pull, Push, Selection
from tailrace.query.changes import Change, ChangeDecoder
from tailrace.query.cursor import Cursor, Listed, Scan
from tailrace.query.follower import Reader, existing_topic
from tailrace.query.merging import Merger
from tailrace.query.offsets import starting_offsets
from tailrace.query.owners import Owners
from tailrace.query.printing import COLUMNS, Print, Printer
from tailrace.query.pull import StreamScan, selected, stream_history
from tailrace.query.push import Pipeline, ReadingPush
from tailrace.query.scalable import ScalablePush
from tailrace.query.selector import selector_for
from tailrace.query.shared import Shared
from tailrace.query.table_view import TableView
from tailrace.runtime import values
from tailrace.runtime.expressions import evaluate
from tailrace.runtime.local import LocalQuery
from tailrace.runtime.processor import Environment
from tailrace.schema import Row, Source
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
        directory: Path,
    ) -> None:
        self._settings = settings
        self._log = log
        self._schemas = schemas
        self.functions = functions
        self._shared = Shared(log, schemas, directory, settings.max_subscriber_backlog)
        # No pull query outlasts its timeout, so none is cut off.
        release = partial(self._shared.release, idle_seconds=2 * settings.pull_timeout_seconds)
        self.owners = Owners(self.view, release)
        self._pushes: dict[str, RunningPush] = {}
        self._lock = Lock()
        self._ids = map(f"{token_hex(4).upper()}{{}}".format, count())

    def pull_id(self) -> str:
        return f"query_{next(self._ids)}"

    def pull(self, pull: Pull) -> Cursor:
        source, timeout = pull.selection.source, self._settings.pull_timeout_seconds
        selector = selector_for(pull.selection, self.functions)
        if pull.keys is not None and source.kind == "TABLE":
            starts = pull.window_start
            changes = self.owners.get(source, self._keys(pull), starts.low, starts.high)
            return Listed(self.pull_id(), pull.columns, selector.rows(changes), pull.limit)
        batches = selected(self.contents(source), selector, timeout)
        scan = Scan if source.kind == "TABLE" else StreamScan
        cursor = scan(self.pull_id(), pull.columns, batches, pull.limit)
        cursor.on_close(lambda _: batches.close())
        return cursor

    def view(self, table: Source) -> TableView:
        """This node's view of a table, with all that was committed before this call."""
        view = self._shared.view(table)
        try:
            view.catch_up(self._settings.pull_timeout_seconds)
        except Unavailable:
            # With the brokers down, nothing newer can have been committed.
            if view.error or not view.loaded:
                raise
        return view

    def contents(self, source: Source) -> Iterator[list[Change]]:
        """A table's current rows, or all that a stream holds."""
        if source.kind == "TABLE":
            return self.owners.scan(source)
        existing_topic(self._log, source.topic)
        return stream_history(self._log, ChangeDecoder(source, self._schemas))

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
            topic = existing_topic(self._log, wanted.topic)
            position = self._log.starts if wanted.from_beginning else self._log.ends
            reader = Reader(self._log, [topic], position(partitions_of(topic)))
            printer = Printer(self._schemas, wanted.interval or 1)
            return Print(query_id, COLUMNS, wanted.limit, reader, printer)

        return self._admit(RunningPush(statement, user, (), scalable=False), start)

    def running(self) -> dict[str, RunningPush]:
        with self._lock:
            return dict(self._pushes)

    def keep_only(self, sources: Mapping[str, Source]) -> None:
        """Ends the queries, and frees the views, of sources that are gone."""
        for push in self.running().values():
            if push.cursor and any(name not in sources for name in push.sources):
                push.cursor.stop()
        self._shared.keep_only(sources)
        self.owners.define(sources)

    def stop_pushes(self) -> None:
        for push in self.running().values():
            if push.cursor:
                push.cursor.stop()

    def close(self) -> None:
        self.stop_pushes()
        self._shared.close()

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
        push.cursor.on_close(forget)
        return push.cursor

    def _tap(self, query_id: str, push: Push, selection: Selection, reset: str | None) -> Cursor:
        source = selection.source
        selector = selector_for(selection, self.functions)
        # A table is read from its beginning unless the query says otherwise. Its view gives that.
        view = self.view(source) if source.kind == "TABLE" and reset is None else None
        feed, subscription = self._shared.subscribe(source)
        try:
            history = None
            if view:
                view.catch_up(self._settings.pull_timeout_seconds)
                offsets, history = view.snapshot()
            else:
                offsets = starting_offsets(self._log, [source], "latest")
            subscription.skip_to(offsets)
        except BaseException:
            feed.leave(subscription)
            raise
        cursor = ScalablePush(query_id, push.columns, push.limit, selector, subscription, history)
        cursor.on_close(lambda _: feed.leave(subscription))
        return cursor

    def _run(self, query_id: str, push: Push, reset: str | None) -> Cursor:
        environment = Environment(
            query_id=query_id, functions=self.functions, schemas=self._schemas
        )
        query = LocalQuery(push.plan, environment)
        topics = {existing_topic(self._log, source.topic) for source in push.sources}
        reader = Reader(self._log, topics, starting_offsets(self._log, push.sources, reset))
        tables = {source.topic for source in push.sources if source.kind == "TABLE"}
        # Windows close by the time of the latest record, so one topic's partitions are merged too.
        merger = None if push.selection else Merger(self._log, reader, tables)
        pipeline = Pipeline(query, merger, self._settings.max_push_state_bytes)
        return ReadingPush(query_id, push.columns, push.limit, reader, pipeline)
